#pragma once

#include <string_view>

#include "models/blocks/decoder.h"

// What the recurrent blocks have in common.
namespace taruca {

// add_projection() for the layer that gives a scan its steps, which ssm_dt.bias is added to.
ValueId add_step_projection(const Scope& layer, Project& project, std::string_view name, int64_t outputs);

// Appends the causal convolution `name` of a value, in place, with any bias.
void convolve(const Scope& layer, std::string_view name, ValueId value, int taps, Function function);

int convolution_taps(const Scope& layer, std::string_view key = "ssm.conv_kernel");

// A tensor such as ssm_a, with one value for each head. Files differ in which dimension holds them.
VectorId head_constants(const Scope& layer, std::string_view name, int heads);

// Throws unless the setting `key`, whose value is `part`, divides `whole`.
void require_divisor(const Scope& layer, std::string_view key, int part, int whole);

// Transforms for a mapping.
Tensor squeeze_taps(const Tensor& tensor);     // PyTorch's [taps, 1, width] to [taps, width]
Tensor decay_rates(const Tensor& logarithms);  // A = -exp(A_log)

}  // namespace taruca
