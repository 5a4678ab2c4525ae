#pragma once

#include <optional>

#include "plan/backend.h"

namespace taruca {

// Of a set of draws on the device, those that differ from the engine's sampler or fetch wrong logits. A
// greedy draw may be declined only where the sampler refuses too. Nothing if the back end keeps no results.
std::optional<double> share_of_wrong_draws(const Backend& backend);

}  // namespace taruca
