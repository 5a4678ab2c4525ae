#pragma once

#include "models/blocks/decoder.h"

namespace taruca {

// down(SiLU(gate(input)) * up(input)), with whichever biases the layer has.
Branch feed_forward(const Scope& layer, const Input& input);

void map_feed_forward(const Mapping& layer);

}  // namespace taruca
