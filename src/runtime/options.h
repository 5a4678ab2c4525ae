#pragma once

#include <cstdint>
#include <optional>

#include "formats/tensor_type.h"

namespace taruca {

enum class Device { automatic, cpu, cuda, vulkan, reference };

// How to load a model. What is left empty is chosen from the machine and the model.
struct ModelOptions {
    Device device = Device::automatic;
    std::optional<int> threads;
    std::optional<int> context;               // the longest sequence, in positions
    std::optional<uint64_t> memory;           // bytes, for weights, scratch and cache together
    TensorType cache_type = TensorType::f16;  // f32, f16, q8_0 or q4_0
    std::optional<TensorType> quantize;       // q8_0 or q4_0, applied while loading
    int rows = 512;                           // in one step
    int output_rows = 64;                     // of those, how many may want logits
    int sequences = 1;                        // how many of the full context the cache has room for
};

}  // namespace taruca
