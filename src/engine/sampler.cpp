#include "engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"

namespace taruca {
namespace {

using Candidate = Sampler::Candidate;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr size_t block_size = 32;

// All the tokens below this weight, in a vocabulary of a million, add up to less than float rounding.
constexpr float negligible_weight = 0x1p-44F;

constexpr auto better = [](const Candidate& left, const Candidate& right) {
    return left.logit != right.logit ? left.logit > right.logit : left.token < right.token;
};

// False for a block that holds a NaN. Nearly all of sampling's time goes here.
bool block_is_at_most(const float* logits, float floor) {
    using Floats = float __attribute__((vector_size(16)));
    using Masks = int32_t __attribute__((vector_size(16)));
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

double total_weight(std::span<const Candidate> candidates) {
    double total = 0;
    for (const Candidate& candidate : candidates) total += candidate.weight;
    return total;
}

// Output number `index` of the SplitMix64 generator.
uint64_t random_bits(uint64_t seed, uint64_t index) {
    uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
}

// A race: each candidate arrives after an exponential time with its weight as the rate, and so comes first
// in proportion to that weight. Unlike a walk along cumulative sums, this needs the candidates in no order.
Token draw(std::span<const Candidate> candidates, uint64_t key) {
    Token winner = candidates.front().token;
    double earliest = std::numeric_limits<double>::infinity();
    for (const Candidate& candidate : candidates) {
        const double uniform = static_cast<double>(random_bits(key, candidate.token) >> 11) * 0x1p-53;
        if (uniform >= earliest * candidate.weight) continue;  // -log(1 - u) is at least u
        const double time = -std::log1p(-uniform) / candidate.weight;
        if (time >= earliest) continue;
        earliest = time;
        winner = candidate.token;
    }
    return winner;
}

}  // namespace

Token Sampler::sample(std::span<const float> logits, std::span<const Token> history,
                      const SamplingOptions& options) {
    return draw(candidates(logits, history, options),
                random_bits(random_bits(options.seed, 0), history.size()));
}

std::span<const Candidate> Sampler::candidates(std::span<const float> logits, std::span<const Token> history,
                                               const SamplingOptions& options) {
    logits = adjust(logits, history, options);
    const bool greedy = options.temperature == 0;
    select(logits, -infinity, greedy ? 1 : std::max(options.top_k, 1));
    if (candidates_.empty()) fail("no token can be chosen: all are banned; remove some logit biases");
    if (greedy) return candidates_;

    const float best = std::ranges::min(candidates_, better).logit;
    if (options.top_k == 0) {
        // Top-p is a share of all the weight, so it needs even the tokens that min-p will drop.
        const float least = std::max(options.top_p < 1 ? 0 : options.min_p / 2, negligible_weight);
        select(logits, std::nextafter(best + options.temperature * std::log(least), -infinity),
               logits.size());
    }
    for (Candidate& candidate : candidates_) {
        candidate.weight = std::exp((candidate.logit - best) / options.temperature);
    }
    // Both filters keep a run of the best, so the cheaper one can go first. It also drops the candidates
    // that are too light to reach into the nucleus even if all were as light.
    const double total = total_weight(candidates_);
    const double nucleus = options.top_p * total;
    const double too_light = (total - nucleus) / static_cast<double>(candidates_.size());
    const auto least = std::max<double>({options.min_p, too_light, negligible_weight});
    std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.weight < least; });
    if (options.top_p < 1) keep_weight(nucleus);
    return candidates_;
}

// Applies biases and penalties, to a copy if there are any.
std::span<const float> Sampler::adjust(std::span<const float> logits, std::span<const Token> history,
                                       const SamplingOptions& options) {
    const bool penalized =
        options.repeat_penalty != 1 || options.presence_penalty != 0 || options.frequency_penalty != 0;
    if (!penalized && options.biases.empty()) return logits;
    adjusted_.assign(logits.begin(), logits.end());
    for (const auto& [token, bias] : options.biases) adjusted_[token] += bias;
    if (!penalized) return adjusted_;

    if (options.penalty_window >= 0) {
        history = history.last(std::min<size_t>(options.penalty_window, history.size()));
    }
    occurrences_.resize(logits.size());
    for (const Token token : history) ++occurrences_[token];
    for (const Token token : history) {
        if (occurrences_[token] == 0) continue;
        float& logit = adjusted_[token];
        logit = logit > 0 ? logit / options.repeat_penalty : logit * options.repeat_penalty;
        logit -=
            options.presence_penalty + options.frequency_penalty * static_cast<float>(occurrences_[token]);
        occurrences_[token] = 0;
    }
    return adjusted_;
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
                fail(
                    "the model gave token {} the logit {}; its file may be damaged, or its values may "
                    "overflow the cache (try --kv f32)",
                    token, logit);
            }
            candidates_.emplace_back() = {static_cast<Token>(token), logit, 1};
        }
        if (candidates_.size() >= 2 * limit) {
            keep_best(limit);
            floor = candidates_.back().logit;
        }
    }
    if (candidates_.size() > limit) keep_best(limit);
}

// Leaves the worst of them last.
void Sampler::keep_best(size_t count) {
    std::ranges::nth_element(candidates_, candidates_.begin() + count - 1, better);
    candidates_.resize(count);
}

// Keeps the fewest best candidates whose weights reach `weight`, by halving: linear time, and no sort.
void Sampler::keep_weight(double weight) {
    auto first = candidates_.begin();  // those before it are kept
    auto last = candidates_.end();     // those from it on are dropped
    while (last - first > 1) {
        const auto middle = first + (last - first) / 2;
        std::ranges::nth_element(first, middle, last, better);
        const double better_half = total_weight({first, middle});
        if (better_half >= weight) {
            last = middle;
        } else {
            weight -= better_half;
            first = middle;
        }
    }
    candidates_.erase(last, candidates_.end());
}

}  // namespace taruca
