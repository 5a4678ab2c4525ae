#pragma once

#include "models/blocks/decoder.h"

namespace taruca {

// out(C * convolution(B * x)), where B, C and x are projections of the input.
Branch short_convolution(const Scope& layer, const Input& input);

void map_short_convolution(const Mapping& layer);

}  // namespace taruca
