#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/tensor_type.h"

namespace taruca {

enum class Device { automatic, cpu, cuda, vulkan, reference };

struct LayerRange {
    int first;
    int last;
};

struct AdapterChoice {
    enum class Kind { lora, control_vector };
    Kind kind;
    std::string name;                  // a GGUF file, a PEFT folder or a hub name
    float strength = 1;                // for requests that give none of their own
    std::optional<LayerRange> layers;  // the only ones that a control vector steers
};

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
    std::vector<AdapterChoice> adapters;      // by AdapterId
};

}  // namespace taruca
