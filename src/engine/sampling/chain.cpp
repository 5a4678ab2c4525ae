#include "engine/sampling/chain.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "text/tokenizer/tokenizer.h"

namespace taruca {
namespace {

bool is_adaptive(const SamplingOptions& options) {
    if (options.mirostat != 0) return false;
    // Some clients send 0 for off, and no list.
    if (!options.order) return options.adaptive_target > 0;
    return options.adaptive_target >= 0 && std::ranges::count(*options.order, SamplerStep::adaptive_p) > 0;
}

bool is_active(SamplerStep step, const SamplingOptions& options) {
    switch (step) {
        using enum SamplerStep;
        case penalties:
            return options.repeat_penalty != 1 || options.presence_penalty != 0 ||
                   options.frequency_penalty != 0;
        case dry:
            return options.has_dry();
        case top_n_sigma:
            return options.top_n_sigma > 0;
        case top_k:
            return options.top_k > 0;
        case typical_p:
            return options.typical_p < 1;
        case top_p:
            return options.top_p < 1;
        case min_p:
            return options.min_p > 0;
        case xtc:
            return options.xtc_probability > 0;
        case temperature:
        case infill:
            return true;
        case adaptive_p:
            break;  // it comes last, wherever it is named
    }
    return false;
}

// As a share of the most that so many candidates could have.
double relative_entropy(Candidates& candidates) {
    weigh(candidates);
    const double total = total_weight(candidates);
    double entropy = 0;
    for (const Candidate& candidate : candidates) {
        if (candidate.weight > 0) entropy -= candidate.weight / total * std::log(candidate.weight / total);
    }
    return entropy / std::log(candidates.size());
}

// Mirostat 1 fits Zipf's law to the best tokens, and from its exponent finds the top-k whose mean surprise is
// `bits`.
void keep_by_zipf(Candidates& candidates, double bits, size_t vocabulary_size) {
    const size_t fitted = std::min<size_t>(100, candidates.size());
    std::ranges::partial_sort(candidates, candidates.begin() + fitted, is_better);
    double products = 0;
    double squares = 0;
    for (size_t rank = 1; rank < fitted; ++rank) {
        const double step = std::log1p(1.0 / rank);
        products += step * (double{candidates[rank - 1].logit} - candidates[rank].logit);
        squares += step * step;
    }
    const double exponent = products / squares;
    const double count = std::pow(
        (exponent - 1) * std::exp2(bits) / (1 - std::pow(vocabulary_size, 1 - exponent)), 1 / exponent);
    if (count < candidates.size()) keep_best(candidates, std::max<size_t>(count, 1));  // never for a NaN
}

void keep_unsurprising(Candidates& candidates, double bits) {
    const double min = total_weight(candidates) * std::exp2(-bits);
    if (min > 1) return keep_best(candidates, 1);
    std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < min; });
}

// A bell around `target`, whose sides fall off in straight lines.
void favour_probability(Candidates& candidates, double target) {
    constexpr double width = 0.3;
    constexpr double sharpness = 10;
    const double total = total_weight(candidates);
    for (Candidate& candidate : candidates) {
        const double distance = std::abs(candidate.weight / total - target) / width;
        candidate.weight = static_cast<float>(std::exp(-sharpness * distance * distance / (1 + distance)));
    }
}

// Of two tokens of which one starts the other, the likelier takes the weight of both.
void merge_prefixes(Candidates& candidates, const Tokenizer& tokenizer) {
    std::ranges::sort(candidates, is_better);
    for (Candidate& start : candidates) {
        for (Candidate& whole : candidates) {
            if (start.weight == 0 || tokenizer.is_control(start.token) ||
                tokenizer.bytes(start.token).empty())
                break;
            if (&start == &whole || whole.weight == 0 || tokenizer.is_control(whole.token)) continue;
            if (!tokenizer.bytes(whole.token).starts_with(tokenizer.bytes(start.token))) continue;
            const bool whole_wins = whole.weight > start.weight;
            (whole_wins ? whole : start).weight += std::exchange((whole_wins ? start : whole).weight, 0.0F);
        }
    }
}

}  // namespace

bool needs_chain(const SamplingOptions& options) {
    return options.order || options.mirostat != 0 || options.top_n_sigma > 0 || options.dynatemp_range > 0 ||
           options.min_keep > 1 || is_adaptive(options);
}

std::vector<SamplerStep> active_steps(const SamplingOptions& options) {
    using enum SamplerStep;
    if (options.mirostat != 0) return {temperature};
    std::vector<SamplerStep> steps = options.order.value_or(
        std::vector{penalties, dry, top_n_sigma, top_k, typical_p, top_p, min_p, xtc, temperature});
    std::erase_if(steps, [&](SamplerStep step) { return !is_active(step, options); });
    // Whoever sets it to 0 wants the most likely token, whatever list their client adds.
    if (options.temperature == 0 && std::ranges::count(steps, temperature) == 0) steps.push_back(temperature);
    return steps;
}

void weigh(Candidates& candidates) {
    const float best = std::ranges::min(candidates, is_better).logit;
    for (Candidate& candidate : candidates) candidate.weight = std::exp(candidate.logit - best);
}

void keep_near_best(Candidates& candidates, double deviations) {
    double mean = 0;
    for (const Candidate& candidate : candidates) mean += candidate.logit;
    mean /= candidates.size();
    double squares = 0;
    for (const Candidate& candidate : candidates)
        squares += (candidate.logit - mean) * (candidate.logit - mean);
    const double min =
        std::ranges::min(candidates, is_better).logit - deviations * std::sqrt(squares / candidates.size());
    std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.logit < min; });
}

void keep_min_p(Candidates& candidates, float share, size_t min_count) {
    const float min = std::ranges::min(candidates, is_better).logit + std::log(share);
    const auto goes = [&](const Candidate& candidate) { return candidate.logit < min; };
    if (candidates.size() - std::ranges::count_if(candidates, goes) < min_count)
        return keep_best(candidates, min_count);
    std::erase_if(candidates, goes);
}

void apply_temperature(Candidates& candidates, const SamplingOptions& options) {
    double temperature = options.temperature;
    if (options.dynatemp_range > 0 && options.mirostat == 0 && candidates.size() > 1) {
        temperature = std::lerp(std::max(temperature - options.dynatemp_range, 0.0),
                                temperature + options.dynatemp_range,
                                std::pow(relative_entropy(candidates), options.dynatemp_exponent));
    }
    constexpr double coldest = 1e-6;  // below it, logits would only overflow
    if (temperature < coldest) return keep_best(candidates, 1);
    for (Candidate& candidate : candidates) candidate.logit /= static_cast<float>(temperature);
}

void keep_for_infill(Candidates& candidates, const Tokenizer& tokenizer, std::optional<Token> end) {
    constexpr size_t max_compared = 128;  // each with every other
    constexpr double standing_out = 0.2;
    const auto is_text = [&](const Candidate& candidate) {
        return !tokenizer.ends_generation(candidate.token);
    };
    keep_best(candidates, max_compared);
    weigh(candidates);
    const double total = total_weight(candidates);
    double ending = 0;
    for (const Candidate& candidate : candidates) ending += is_text(candidate) ? 0 : candidate.weight;
    if (3 * ending * candidates.size() > total - ending) {
        std::erase_if(candidates, is_text);
        return;
    }

    merge_prefixes(candidates, tokenizer);
    const auto is_weak = [&](double min) {
        return [&, min](const Candidate& candidate) { return is_text(candidate) && candidate.weight < min; };
    };
    const Candidate best = candidates.front();
    std::erase_if(candidates, is_weak(standing_out * total));
    const auto texts = std::ranges::count_if(candidates, is_text);
    if (texts == 0) return candidates.assign({{end.value_or(best.token), 0, 1}});
    std::erase_if(candidates, is_weak(total_weight(candidates) / (texts + 1)));
    if (candidates.empty()) candidates = {best};
}

void steer(Candidates& candidates, const SamplingOptions& options, SamplerState state,
           size_t vocabulary_size) {
    weigh(candidates);
    const double bits = 2.0 * options.mirostat_tau + state.correction;
    if (options.mirostat == 1) keep_by_zipf(candidates, bits, vocabulary_size);
    if (options.mirostat == 2) keep_unsurprising(candidates, bits);
    if (is_adaptive(options))
        favour_probability(candidates, std::clamp(options.adaptive_target + state.correction, 0.0, 1.0));
}

SamplerState state_after(std::span<const Candidate> candidates, Token drawn, const SamplingOptions& options,
                         SamplerState state) {
    if (options.mirostat == 0 && !is_adaptive(options)) return state;
    const double best = std::ranges::min(candidates, is_better).logit;
    double total = 0;
    for (const Candidate& candidate : candidates) total += std::exp(candidate.logit - best);
    const double surprise =
        std::log(total) + best - std::ranges::find(candidates, drawn, &Candidate::token)->logit;
    if (options.mirostat != 0)
        return {state.correction +
                options.mirostat_eta * (options.mirostat_tau - surprise / std::numbers::ln2)};
    // A moving mean of how far the drawn tokens' probabilities fall short of the target.
    return {std::lerp(options.adaptive_target - std::exp(-surprise), state.correction,
                      double{options.adaptive_decay})};
}

}  // namespace taruca
