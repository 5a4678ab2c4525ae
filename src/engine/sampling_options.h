#pragma once

#include <cstdint>
#include <vector>

#include "base/token.h"
#include "formats/settings.h"

namespace taruca {

struct LogitBias {
    Token token;
    float bias;  // minus infinity bans the token
};

// They apply in this order.
struct SamplingOptions {
    std::vector<LogitBias> biases;

    int penalty_window = 64;      // the latest tokens, of prompt and reply; -1 for all
    float repeat_penalty = 1;     // divides their positive logits, and multiplies their negative ones
    float presence_penalty = 0;   // subtracted once
    float frequency_penalty = 0;  // subtracted for each occurrence

    float temperature = 0.8F;  // 0 takes the most likely token
    int top_k = 40;            // 0 for all
    float top_p = 0.95F;
    float min_p = 0.05F;

    uint64_t seed = 0;
};

// The defaults above, overridden by a model's general.sampling.* settings. A bad one gets a warning.
SamplingOptions recommended_sampling(const Settings& settings);

// Throws an Error that names the first option out of range.
void validate(const SamplingOptions& options, int vocabulary_size);

}  // namespace taruca
