#pragma once

#include <span>
#include <vector>

#include "engine/sampling_options.h"

namespace taruca {

// Chooses tokens. It holds only scratch space: a choice depends on the arguments alone, and its random
// numbers on the seed and the position, so any row can be sampled again with the same result.
class Sampler {
public:
    struct Candidate {
        Token token;
        float logit;
        float weight;  // its probability over the best candidate's
    };

    // The token that follows `history`. Throws if a logit is NaN or +infinity, or all are banned.
    Token sample(std::span<const float> logits, std::span<const Token> history,
                 const SamplingOptions& options);

    // What sample() draws from, in no order. Valid until the next call.
    std::span<const Candidate> candidates(std::span<const float> logits, std::span<const Token> history,
                                          const SamplingOptions& options);

private:
    std::span<const float> adjust(std::span<const float> logits, std::span<const Token> history,
                                  const SamplingOptions& options);
    void select(std::span<const float> logits, float floor, size_t limit);
    void keep_best(size_t count);
    void keep_weight(double weight);

    std::vector<float> adjusted_;
    std::vector<int> occurrences_;  // by token; all zero between calls
    std::vector<Candidate> candidates_;
};

}  // namespace taruca
