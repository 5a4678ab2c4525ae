#pragma once

#include <span>
#include <vector>

#include "engine/request.h"
#include "engine/sampling/candidates.h"
#include "engine/sampling/odds.h"
#include "engine/sampling/sampling_options.h"
#include "plan/draw.h"

namespace taruca {

// Chooses tokens. It holds only scratch space: a choice depends on the arguments alone, and its random
// numbers on the seed and the position, so any row can be sampled again with the same result.
class Sampler {
public:
    // The tokenizer finds DRY's breakers, and must outlive the sampler.
    explicit Sampler(const Tokenizer* tokenizer = nullptr) : tokenizer_(tokenizer) {}

    // The token that follows `history`, of those `allowed` by a Constraint. Throws if a logit is NaN or
    // +infinity, or all are banned. It advances the reply's `state`, without which each draw is like a first.
    Token sample(std::span<const float> logits, std::span<const Token> history,
                 const SamplingOptions& options, std::span<const uint64_t> allowed = {},
                 SamplerState* state = nullptr);

    // What sample() draws from, in no order. Valid until the next call.
    std::span<const Candidate> candidates(std::span<const float> logits, std::span<const Token> history,
                                          const SamplingOptions& options,
                                          std::span<const uint64_t> allowed = {}, SamplerState state = {});

    // So many of the largest logits, in no order. Valid until the next call. Throws for NaN or +infinity.
    std::span<const Candidate> best(std::span<const float> logits, int count);

    // The log probabilities of `chosen` and of the `top` best. Throws as sample() does.
    Probabilities score(std::span<const float> logits, Token chosen, int top);

    // The same, among the candidates of the latest sample().
    Probabilities score_draw(Token chosen, int top);
    Odds odds_of_draw() const;

private:
    void find_usual_candidates(std::span<const float> logits, std::span<const Token> history,
                               const SamplingOptions& options, std::span<const uint64_t> allowed);
    void find_chained_candidates(std::span<const float> logits, std::span<const Token> history,
                                 const SamplingOptions& options, std::span<const uint64_t> allowed);
    void take_step(SamplerStep step, std::span<const Token> history, const SamplingOptions& options,
                   std::optional<Token> end);
    std::span<const float> adjust(std::span<const float> logits, std::span<const Token> history,
                                  const SamplingOptions& options, std::span<const uint64_t> allowed);
    void bias(std::span<const float> logits, std::span<const LogitBias> biases,
              std::span<const uint64_t> allowed);
    void penalize(SamplerStep step, std::span<const Token> history, const SamplingOptions& options);
    template <class Penalized>
    void penalize_each(std::span<const Token> tokens, const Penalized& penalized);
    void select(std::span<const float> logits, float floor, size_t limit);
    void require_candidates(bool is_constrained) const;

    const Tokenizer* tokenizer_;
    std::vector<float> adjusted_;
    std::vector<int> occurrences_;  // by token; all zero between calls
    Candidates candidates_;
};

// What Sampler::sample() would do, for a device to do, or nothing for the rarer samplers. The draw refers to
// `adjustments`, and has no row or mask yet.
std::optional<Draw> describe_draw(std::span<const Token> history, const SamplingOptions& options,
                                  std::vector<Draw::Adjustment>& adjustments);

class Tokenizer;

// Applies the DRY penalty to the logits that follow `history`. With no tokenizer, nothing breaks a repeat.
void penalize_repetition(std::span<float> logits, std::span<const Token> history,
                         const SamplingOptions& options, const Tokenizer* tokenizer);

}  // namespace taruca
