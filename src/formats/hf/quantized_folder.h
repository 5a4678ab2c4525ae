#pragma once

#include "formats/hf/huggingface_folder.h"

// Folders whose weights were quantized for vLLM, TensorRT, MLX or transformers.
namespace taruca {

// Throws an Error that names the method, unless the config has no quantization or one that is read below.
void require_supported_quantization(const HuggingFaceConfig& config);

// A GGUF file's FP8 values, which have no scale. A matrix becomes f16, which holds every one of them.
Tensor tensor_from_fp8(const std::string& name, const ByteTensor& stored);

// A folder's tensors, with each quantized weight and its block scales joined under the plain weight's name.
// FP8 becomes q8_0. MXFP4 and NVFP4 keep every bit, in GGUF's layout, and integers do in their own.
struct JoinedWeights {
    Checkpoint checkpoint;
    // NVFP4's factor for a whole weight, or one for each matrix of a stack.
    std::map<std::string, Tensor> scales;
    // Of the weights in activation order: the input that each column takes.
    std::map<std::string, Tensor> input_orders;
};
JoinedWeights join_quantized_weights(const HuggingFaceFolder& folder);

}  // namespace taruca
