#pragma once

#include "models/blocks/decoder.h"

// Small steps that have no operation of their own, made of those that every back end has.
namespace taruca {

VectorId filled_vector(const Scope& scope, int width, float value);

// An input that is the vector in every row. `like` is any value of its width.
Input constant_rows(const Scope& scope, ValueId like, VectorId vector);

// Appends output (+)= value * function(gate).
void multiply_into(const Scope& scope, Destination output, const Input& value, ValueId gate,
                   Function function = Function::identity);

ValueId copy_of(const Scope& scope, const Input& input, float scale = 1);

ValueId function_of(const Scope& scope, ValueId value, Function function);

// down(silu(gate(input)) * up(input)), for the layers whose names start with `prefix` and end so.
ValueId gated_dense(const Scope& scope, const Input& input, const std::string& prefix);

// The value at unit variance, about its mean if `centered`, with no epsilon to speak of.
Input standardized(const Scope& scope, ValueId value, bool centered = false);

// One value for each row: min(limit, scale * what standardized() divides it by).
ValueId deviation_of(const Scope& scope, const Input& standard, float scale = 1,
                     float limit = Activation::unlimited);

}  // namespace taruca
