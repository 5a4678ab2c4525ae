#pragma once

#include "formats/hf/quantized_folder.h"

// How GPTQ, AWQ, compressed-tensors and MLX each name and lay out the parts of an IntegerWeight.
namespace taruca {

// Replaces those parts in `joined`, which starts as a copy of the folder's tensors.
void join_integer_weights(const HuggingFaceFolder& folder, JoinedWeights& joined);

}  // namespace taruca
