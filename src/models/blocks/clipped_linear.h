#pragma once

#include <string_view>

#include "models/blocks/decoder.h"

// Linear layers whose inputs and outputs may be clamped, by the scalars NAME.input_min, .input_max,
// .output_min and .output_max. Those are read as the plan is built.
namespace taruca {

bool is_clipped(const Scope& scope, std::string_view name);

// With no such scalars, it is an ordinary layer.
Branch clipped_linear(const Scope& scope, std::string_view name, const Input& input, int64_t outputs);
ValueId clipped_dense(const Scope& scope, std::string_view name, const Input& input, int64_t outputs);

// For a folder that has the matrix as FROM.linear.weight, and any scalars as FROM.input_min and so on.
void map_clipped_linear(const Mapping& scope, std::string_view from, std::string_view to);

}  // namespace taruca
