#pragma once

#include <optional>
#include <vector>

#include "engine/sampling/candidates.h"
#include "engine/sampling/sampling_options.h"

// llama.cpp's way to sample: steps in any order, each of which takes what the one before has left. Each step
// here needs a candidate, and leaves one.
namespace taruca {

class Tokenizer;

// Whether the options ask for anything that the usual fixed order lacks.
bool needs_chain(const SamplingOptions& options);

// Those of the options' order, or of llama.cpp's, that would change anything.
std::vector<SamplerStep> active_steps(const SamplingOptions& options);

// Sets the weights from the logits.
void weigh(Candidates& candidates);

void keep_near_best(Candidates& candidates, double deviations);
void keep_min_p(Candidates& candidates, float share, size_t min_count);
void apply_temperature(Candidates& candidates, const SamplingOptions& options);

// `end` takes the place of candidates among which none stands out.
void keep_for_infill(Candidates& candidates, const Tokenizer& tokenizer, std::optional<Token> end);

// The last step, if mirostat or adaptive-p is on. It leaves the weights for the draw, and the logits alone.
void steer(Candidates& candidates, const SamplingOptions& options, SamplerState state,
           size_t vocabulary_size);
SamplerState state_after(std::span<const Candidate> candidates, Token drawn, const SamplingOptions& options,
                         SamplerState state);

}  // namespace taruca
