#include "engine/sampling/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "engine/sampling/chain.h"
#include "engine/sampling/race.h"

namespace taruca {
namespace {

using Floats = float __attribute__((vector_size(16)));
using Masks = int32_t __attribute__((vector_size(16)));

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr size_t block_size = 32;

// False for a block that holds a NaN. Nearly all of sampling's time goes here.
bool block_is_at_most(const float* logits, float floor) {
    Masks all = {-1, -1, -1, -1};
#pragma GCC unroll 8
    for (size_t index = 0; index < block_size; index += 4) {
        Floats four;
        std::memcpy(&four, logits + index, sizeof four);
        all &= four <= floor;
    }
    uint64_t halves[2];
    std::memcpy(halves, &all, sizeof halves);
    return (halves[0] & halves[1]) == ~uint64_t{0};
}

// For x <= 0, to about one part in five million. What lies below exp(-80) comes out as that.
Floats exponentials(Floats x) {
    constexpr float rounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
    const Floats min = {-80, -80, -80, -80};
    x = x < min ? min : x;
    const Floats shifted = x * 1.44269504F + rounder;
    const Floats power = shifted - rounder;
    const Floats rest = x - power * 0.693359375F + power * 2.12194440e-4F;  // ln 2 in two parts
    Floats series = rest * (1.0F / 720) + 1.0F / 120;
    series = (((series * rest + 1.0F / 24) * rest + 1.0F / 6) * rest + 0.5F) * rest * rest + rest + 1;
    return series * std::bit_cast<Floats>(((std::bit_cast<Masks>(shifted) + 127) & 255) << 23);
}

double sum_of_exponentials(std::span<const float> logits, float best) {
    double total = 0;
    size_t index = 0;
    while (index + block_size <= logits.size()) {
        Floats sums = {};
#pragma GCC unroll 8
        for (size_t offset = 0; offset < block_size; offset += 4) {
            Floats four;
            std::memcpy(&four, &logits[index + offset], sizeof four);
            sums += exponentials(four - best);
        }
        total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
        index += block_size;
    }
    for (const float logit : logits.subspan(index)) total += std::exp(logit - best);
    return total;
}

void ban_others(std::span<float> logits, std::span<const uint64_t> allowed) {
    for (size_t word = 0; word * 64 < logits.size(); ++word) {
        const std::span<float> run =
            logits.subspan(word * 64, std::min<size_t>(64, logits.size() - word * 64));
        if (word >= allowed.size() || allowed[word] == 0) {
            std::ranges::fill(run, -infinity);
            continue;
        }
        for (uint64_t banned = ~allowed[word]; banned != 0; banned &= banned - 1) {
            const size_t bit = std::countr_zero(banned);
            if (bit < run.size()) run[bit] = -infinity;
        }
    }
}

uint64_t position_key(const SamplingOptions& options, std::span<const Token> history) {
    return race_key(options.seed, history.size());
}

// Unlike a walk along cumulative sums, a race needs the candidates in no order.
Token draw(std::span<const Candidate> candidates, uint64_t key) {
    Token winner = candidates.front().token;
    double earliest = std::numeric_limits<double>::infinity();
    for (const Candidate& candidate : candidates) {
        const double uniform = random_fraction(key, candidate.token);
        if (uniform >= earliest * candidate.weight) continue;  // -log(1 - u) is at least u
        const double time = -std::log1p(-uniform) / candidate.weight;
        if (time >= earliest) continue;
        earliest = time;
        winner = candidate.token;
    }
    return winner;
}

std::span<const Token> without_source(std::span<const Token> history, const SamplingOptions& options) {
    return history.subspan(options.source_tokens);
}

void add_rules_of_wording(std::vector<LogitBias>& biases, std::span<const Token> history,
                          const SamplingOptions& options) {
    const std::span<const Token> text = without_source(history, options);
    const auto avoid = [&](std::span<const Token> word) {
        const std::span<const Token> start = word.first(word.size() - 1);
        if (start.size() <= text.size() && std::ranges::equal(start, text.last(start.size())))
            biases.push_back({word.back(), last_resort_bias});
    };
    for (const std::vector<Token>& word : options.bad_words) {
        if (word.size() > 1 || std::ranges::count(options.end_tokens, word.front()) == 0) avoid(word);
    }
    if (const int size = options.no_repeat_ngram; size > 0) {
        for (size_t start = 0; start + size <= text.size(); ++start) avoid(text.subspan(start, size));
    }
    const bool is_short = options.min_reply_length > 0
                              ? std::ssize(history) - options.prompt_tokens < options.min_reply_length
                              : std::ssize(text) < options.min_length;
    if (!is_short) return;
    for (const Token token : options.end_tokens) biases.push_back({token, last_resort_bias});
}

std::vector<LogitBias> biases_after(std::span<const Token> history, const SamplingOptions& options) {
    std::vector<LogitBias> biases = options.biases;
    for (const Token token : options.suppressed) biases.push_back({token, -infinity});
    add_rules_of_wording(biases, history, options);
    if (std::ssize(history) > options.prompt_tokens) return biases;
    for (const Token token : options.suppressed_first) biases.push_back({token, -infinity});
    return biases;
}

// The tokens that the repeat penalty covers, if it is on.
std::span<const Token> repeated_tokens(std::span<const Token> history, const SamplingOptions& options) {
    if (options.repeat_penalty == 1) return {};
    return latest(without_source(history, options), options.repeat_window());
}

// Likewise for the presence and frequency penalties.
std::span<const Token> counted_tokens(std::span<const Token> history, const SamplingOptions& options) {
    if (options.presence_penalty == 0 && options.frequency_penalty == 0) return {};
    return options.penalize_reply_only ? history.subspan(options.prompt_tokens)
                                       : latest(without_source(history, options), options.counted_window());
}

bool excludes_top_choices(const SamplingOptions& options, std::span<const Token> history) {
    constexpr uint64_t no_token = uint64_t{1} << 32;
    return random_fraction(position_key(options, history), no_token) < options.xtc_probability;
}

bool is_penalty(SamplerStep step) {
    return step == SamplerStep::penalties || step == SamplerStep::dry;
}

}  // namespace

std::optional<Draw> describe_draw(std::span<const Token> history, const SamplingOptions& options,
                                  std::vector<Draw::Adjustment>& adjustments) {
    if (needs_chain(options) || options.has_dry() || options.typical_p < 1 || options.xtc_probability > 0)
        return std::nullopt;
    const std::span<const Token> repeated = repeated_tokens(history, options);
    const std::span<const Token> counted = counted_tokens(history, options);
    // A draw has one count for all three penalties.
    if ((options.penalize_reply_only || options.repeat_window() != options.counted_window()) &&
        options.repeat_penalty != 1 && (options.presence_penalty != 0 || options.frequency_penalty != 0)) {
        return std::nullopt;
    }
    std::unordered_map<Token, Draw::Adjustment> by_token;
    for (const auto& [token, bias] : biases_after(history, options)) by_token[token].bias += bias;
    for (const Token token : counted.empty() ? repeated : counted) ++by_token[token].occurrences;
    adjustments.clear();
    for (const auto& [token, own] : by_token) adjustments.push_back({token, own.bias, own.occurrences});
    std::ranges::sort(adjustments, {}, &Draw::Adjustment::token);
    return Draw{.adjustments = adjustments,
                .repeat_penalty = options.repeat_penalty,
                .presence_penalty = options.presence_penalty,
                .frequency_penalty = options.frequency_penalty,
                .temperature = options.temperature,
                .top_k = options.top_k,
                .top_p = options.top_p,
                .min_p = options.min_p,
                .key = position_key(options, history)};
}

Token Sampler::sample(std::span<const float> logits, std::span<const Token> history,
                      const SamplingOptions& options, std::span<const uint64_t> allowed,
                      SamplerState* state) {
    candidates(logits, history, options, allowed, state != nullptr ? *state : SamplerState());
    const Token token = draw(candidates_, position_key(options, history));
    if (state != nullptr) *state = state_after(candidates_, token, options, *state);
    return token;
}

std::span<const Candidate> Sampler::candidates(std::span<const float> logits, std::span<const Token> history,
                                               const SamplingOptions& options,
                                               std::span<const uint64_t> allowed, SamplerState state) {
    if (needs_chain(options)) {
        find_chained_candidates(logits, history, options, allowed);
        steer(candidates_, options, state, logits.size());
    } else {
        find_usual_candidates(logits, history, options, allowed);
    }
    return candidates_;
}

std::span<const Candidate> Sampler::best(std::span<const float> logits, int count) {
    select(logits, -infinity, count);
    return candidates_;
}

void Sampler::find_usual_candidates(std::span<const float> logits, std::span<const Token> history,
                                    const SamplingOptions& options, std::span<const uint64_t> allowed) {
    logits = adjust(logits, history, options, allowed);
    const bool greedy = options.temperature == 0;
    select(logits, -infinity, greedy ? 1 : std::max(options.top_k, 1));
    require_candidates(!allowed.empty());
    if (greedy) return;

    const float best = std::ranges::min(candidates_, is_better).logit;
    if (options.top_k == 0) {
        // These are shares of all the weight, so they need even the tokens that min-p will drop.
        const bool by_share = options.top_p < 1 || options.typical_p < 1;
        const float min = std::max(by_share ? 0 : options.min_p / 2, negligible_weight);
        select(logits, std::nextafter(best + options.temperature * std::log(min), -infinity), logits.size());
    }
    for (Candidate& candidate : candidates_) {
        candidate.weight = std::exp((candidate.logit - best) / options.temperature);
    }
    if (options.typical_p < 1) keep_typical(candidates_, options.typical_p);
    // Both filters keep a run of the best, so the cheaper one can go first. It also drops the candidates
    // that are too light to reach into the nucleus even if all were as light.
    const double total = total_weight(candidates_);
    const double nucleus = options.top_p * total;
    const double too_light = (total - nucleus) / static_cast<double>(candidates_.size());
    const auto min = std::max<double>({options.min_p, too_light, negligible_weight});
    std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.weight < min; });
    if (options.top_p < 1) keep_weight(candidates_, nucleus);
    if (excludes_top_choices(options, history)) exclude_top_choices(candidates_, options.xtc_threshold);
}

void Sampler::find_chained_candidates(std::span<const float> logits, std::span<const Token> history,
                                      const SamplingOptions& options, std::span<const uint64_t> allowed) {
    // Tokens of last resort would swamp a mean or a deviation, so they count only if there is no other.
    constexpr float last_resort = last_resort_bias / 1e5F;
    bias(logits, biases_after(history, options), allowed);
    const auto end =
        std::ranges::find_if(options.end_tokens, [&](Token token) { return adjusted_[token] > last_resort; });

    // Penalties and then top-k, as most lists start, need no candidate for every token.
    const std::vector<SamplerStep> steps = active_steps(options);
    auto step = steps.begin();
    for (; step != steps.end() && is_penalty(*step); ++step) penalize(*step, history, options);
    const size_t limit = step != steps.end() && *step == SamplerStep::top_k ? options.top_k : logits.size();
    select(adjusted_, last_resort, limit);
    if (candidates_.empty()) select(adjusted_, -infinity, limit);
    require_candidates(!allowed.empty());

    for (; step != steps.end(); ++step) {
        take_step(*step, history, options,
                  end != options.end_tokens.end() ? std::optional(*end) : std::nullopt);
        // A step that is named again and again could overflow.
        for (Candidate& candidate : candidates_) candidate.logit = std::clamp(candidate.logit, -1e37F, 1e37F);
    }
}

void Sampler::take_step(SamplerStep step, std::span<const Token> history, const SamplingOptions& options,
                        std::optional<Token> end) {
    switch (step) {
        using enum SamplerStep;
        case penalties:
        case dry:
            for (const Candidate& candidate : candidates_) adjusted_[candidate.token] = candidate.logit;
            penalize(step, history, options);
            for (Candidate& candidate : candidates_) candidate.logit = adjusted_[candidate.token];
            return;
        case top_n_sigma:
            return keep_near_best(candidates_, options.top_n_sigma);
        case top_k:
            return keep_best(candidates_, options.top_k);
        case typical_p:
            weigh(candidates_);
            return keep_typical(candidates_, options.typical_p, options.min_keep);
        case top_p:
            weigh(candidates_);
            return keep_weight(candidates_, options.top_p * total_weight(candidates_), options.min_keep);
        case min_p:
            return keep_min_p(candidates_, options.min_p, options.min_keep);
        case xtc:
            if (!excludes_top_choices(options, history)) return;
            weigh(candidates_);
            return exclude_top_choices(candidates_, options.xtc_threshold, options.min_keep);
        case temperature:
            return apply_temperature(candidates_, options);
        case infill:
            if (tokenizer_ != nullptr) keep_for_infill(candidates_, *tokenizer_, end);
            return;
        case adaptive_p:
            return;
    }
}

void Sampler::require_candidates(bool is_constrained) const {
    if (!candidates_.empty()) return;
    fail("no token can be chosen: {}", is_constrained ? "the grammar allows none that is not banned"
                                                      : "all are banned; remove some logit biases");
}

Probabilities Sampler::score_draw(Token chosen, int top) {
    std::erase_if(candidates_, [](const Candidate& candidate) { return candidate.weight == 0; });
    const double total = total_weight(candidates_);
    const auto scored = [&](const Candidate& candidate) {
        return ScoredToken{candidate.token, static_cast<float>(std::log(candidate.weight / total))};
    };
    Probabilities result{scored(*std::ranges::find(candidates_, chosen, &Candidate::token))};
    const auto end = candidates_.begin() + std::min<size_t>(top, candidates_.size());
    std::ranges::partial_sort(candidates_, end, {}, [](const Candidate& candidate) {
        return std::pair(-candidate.weight, candidate.token);
    });
    std::transform(candidates_.begin(), end, std::back_inserter(result.top), scored);
    return result;
}

Odds Sampler::odds_of_draw() const {
    const auto total = static_cast<float>(total_weight(candidates_));
    Odds odds;
    for (const Candidate& candidate : candidates_) {
        if (candidate.weight > total / 256) odds.add(candidate.token, candidate.weight / total);
    }
    return odds;
}

Probabilities Sampler::score(std::span<const float> logits, Token chosen, int top) {
    select(logits, -infinity, std::max(top, 1));
    if (candidates_.empty())
        fail(ErrorKind::internal, "the model gave every token the logit -inf; its file may be damaged");
    std::ranges::sort(candidates_, is_better);
    const float best = candidates_.front().logit;
    const double log_total = std::log(sum_of_exponentials(logits, best));
    const auto scored = [&](Token token) {
        return ScoredToken{token, static_cast<float>(static_cast<double>(logits[token]) - best - log_total)};
    };
    Probabilities result{scored(chosen)};
    candidates_.resize(std::min<size_t>(top, candidates_.size()));
    for (const Candidate& candidate : candidates_) result.top.push_back(scored(candidate.token));
    return result;
}

// Once for each distinct token, its logit becomes penalized(logit, occurrences).
template <class Penalized>
void Sampler::penalize_each(std::span<const Token> tokens, const Penalized& penalized) {
    occurrences_.resize(adjusted_.size());
    for (const Token token : tokens) ++occurrences_[token];
    for (const Token token : tokens) {
        if (const int count = std::exchange(occurrences_[token], 0); count > 0)
            adjusted_[token] = penalized(adjusted_[token], count);
    }
}

// Applies the constraint, biases and penalties, to a copy if there are any.
std::span<const float> Sampler::adjust(std::span<const float> logits, std::span<const Token> history,
                                       const SamplingOptions& options, std::span<const uint64_t> allowed) {
    const std::vector<LogitBias> biases = biases_after(history, options);
    if (repeated_tokens(history, options).empty() && counted_tokens(history, options).empty() &&
        !options.has_dry() && biases.empty() && allowed.empty())
        return logits;
    bias(logits, biases, allowed);
    penalize(SamplerStep::penalties, history, options);
    if (options.has_dry()) penalize(SamplerStep::dry, history, options);
    return adjusted_;
}

void Sampler::bias(std::span<const float> logits, std::span<const LogitBias> biases,
                   std::span<const uint64_t> allowed) {
    adjusted_.assign(logits.begin(), logits.end());
    if (!allowed.empty()) ban_others(adjusted_, allowed);
    for (const auto& [token, amount] : biases) {
        if (token < std::ssize(adjusted_)) adjusted_[token] += amount;
    }
}

void Sampler::penalize(SamplerStep step, std::span<const Token> history, const SamplingOptions& options) {
    if (step == SamplerStep::dry)
        return penalize_repetition(adjusted_, without_source(history, options), options, tokenizer_);
    penalize_each(repeated_tokens(history, options), [&](float logit, int) {
        return logit > 0 ? logit / options.repeat_penalty : logit * options.repeat_penalty;
    });
    penalize_each(counted_tokens(history, options), [&](float logit, int count) {
        return logit - (options.presence_penalty + options.frequency_penalty * static_cast<float>(count));
    });
}

// The best `limit` tokens above `floor`, in one pass. The floor rises as candidates gather, so that most
// blocks are skipped whole.
void Sampler::select(std::span<const float> logits, float floor, size_t limit) {
    candidates_.clear();
    for (size_t start = 0; start < logits.size(); start += block_size) {
        const size_t end = std::min(start + block_size, logits.size());
        if (end - start == block_size && block_is_at_most(&logits[start], floor)) continue;
        for (size_t token = start; token < end; ++token) {
            const float logit = logits[token];
            if (logit <= floor) continue;
            if (!(logit < infinity)) {
                fail(ErrorKind::internal,
                     "the model gave token {} the logit {}; its file may be damaged, or its values may "
                     "overflow the cache (try --kv f32)",
                     token, logit);
            }
            candidates_.emplace_back() = {static_cast<Token>(token), logit, 1};
        }
        if (candidates_.size() >= 2 * limit) {
            keep_best(candidates_, limit);
            floor = candidates_.back().logit;
        }
    }
    keep_best(candidates_, limit);
}

}  // namespace taruca
