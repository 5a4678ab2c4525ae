#pragma once

#include <array>

#include "models/blocks/decoder.h"

namespace taruca {

// Attention with no RoPE: each row works out its own biases by distance, and its own sinks. Keys and values
// go through short convolutions, and queries and keys are limited in length. The inputs are those of the
// queries, the keys and the values.
Branch relative_attention(const Scope& layer, const std::array<Input, 3>& inputs);

// Appends, in place: (a value + its causal convolution `name`) / sqrt(taps + 1).
void add_own_convolution(const Scope& layer, std::string_view name, ValueId value);

void map_relative_attention(const Mapping& layer);

}  // namespace taruca
