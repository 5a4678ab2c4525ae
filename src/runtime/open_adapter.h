#pragma once

#include <span>
#include <vector>

#include "models/adapter.h"
#include "runtime/options.h"

namespace taruca {

// Reads the headers of the adapters for `base`.
std::vector<Adapter> open_adapters(std::span<const AdapterChoice> choices, const Checkpoint& base);

}  // namespace taruca
