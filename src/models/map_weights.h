#pragma once

#include "models/architecture.h"

namespace taruca {

// Puts a whole folder through its architecture's mapping, quantized weights and their scales included.
// Tensors that the mapping does not take keep their names, to be reported as unused.
Checkpoint map_weights(const HuggingFaceFolder& folder, const Architecture& architecture);

// Old folders hold RoPE's frequencies, and multimodal ones their encoders.
bool is_outside_language_model(std::string_view tensor_name);

}  // namespace taruca
