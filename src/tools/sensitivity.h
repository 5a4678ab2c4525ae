#pragma once

#include <functional>

#include "formats/gguf/calibration.h"
#include "tools/perplexity.h"

namespace taruca {

// The options with room for what measure_sensitivities() runs.
ModelOptions for_sensitivities(ModelOptions options);

// Gives each matrix of a placement a LoRA of random signs, and counts those in its footprint. A sequence
// that turns one on sees that matrix with noise added. Returns the matrices' names, by AdapterId.
std::vector<std::string> add_noise_adapters(Placement& placement, const Checkpoint& checkpoint);

// Adds noise to each of those in turn, and sees how far the predictions move, on a few pieces of the text.
// `progress` is told how many matrices are done.
Sensitivities measure_sensitivities(Model& model, const Checkpoint& checkpoint,
                                    std::span<const std::string> names, const Windows& windows,
                                    const std::function<void(int64_t)>& progress);

}  // namespace taruca
