#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensor/tensor_type.h"

namespace taruca {

class Cluster;
struct Checkpoint;

enum class Device { automatic, cpu, cuda, vulkan, reference };

// `automatic` takes the drafter that is given, or else the model's MTP head, or else a head beside its file,
// or else only looks tokens up. Asking for `mtp` may give an `assistant`, as in llama.cpp.
enum class Speculation { off, automatic, lookup, mtp, draft_model, eagle3, dflash, assistant };

// How ranks share a model.
enum class Split { layer, tensor };

// What the user has said of a GPU's share. The rest is worked out.
struct PlacementOverrides {
    struct ByName {
        std::string pattern;  // a regular expression, sought in a tensor's name
        bool on_gpu;
    };

    std::optional<uint64_t> device_memory;  // bytes
    std::optional<int> gpu_layers;          // the last so many; the output counts as one
    std::optional<int> cpu_expert_layers;   // the first so many
    std::vector<ByName> tensors;            // the first that matches wins
    uint64_t reclaimable_device_bytes = 0;  // count as free: other models hold them, and would unload
};

struct LayerRange {
    int first;
    int last;
};

struct AdapterChoice {
    enum class Kind { lora, control_vector };
    Kind kind;
    std::string name;                  // a GGUF file, a PEFT folder or a hub name
    float lora_scale = 1;              // for requests that give none of their own
    std::optional<LayerRange> layers;  // the only ones that a control vector steers
};

struct Quantization {
    std::string mix;                                            // such as "q4_k_m"; see mixes.h
    bool pure = false;                                          // every matrix gets the mix's usual type
    std::vector<std::pair<std::string, TensorType>> overrides;  // by regular expression; the first wins
    std::optional<std::filesystem::path> calibration;
};

// For keeping a model's quantized weights from one start to the next.
struct CopyOptions {
    std::string model;  // as the user calls it
    std::vector<std::filesystem::path> sources;
    std::string stamp;       // of those, when they were opened
    uint64_t max_bytes = 0;  // for all models' copies
};

// How to load a model. What is left empty is chosen from the machine and the model.
struct ModelOptions {
    Device device = Device::automatic;
    std::optional<int> threads;
    std::optional<int> context;               // the longest sequence, in positions
    std::optional<uint64_t> memory;           // bytes, for weights, scratch and cache together
    TensorType cache_type = TensorType::f16;  // f32, f16, q8_0 or q4_0
    std::optional<Quantization> quantize;     // applied while loading
    std::optional<CopyOptions> copy;          // of what that gives
    int rows = 512;                           // in one step
    int output_rows = 64;                     // of those, how many may want logits, drafts aside
    int sequences = 1;                        // how many of the full context the cache has room for
    std::vector<AdapterChoice> adapters;      // by AdapterId
    int concurrent = 1;  // how many sequences have room for a window and a recurrent state

    bool upload_experts = false;  // in long steps, which is faster but makes the bits depend on the batch
    bool exact = false;           // rules that out
    int device_index = 0;
    bool one_gpu = false;       // even if the model is too large for it
    bool checking_gpu = false;  // slowly, in ways that bring its faults to light
    int device_offset = 0;      // the earlier ranks on this machine, each of which has taken a GPU
    uint64_t device_set_aside =
        0;  // bytes that the weights must leave on a GPU, for a draft model or a projector
    PlacementOverrides overrides;
    uint64_t projector_bytes = 0;         // of the budget, kept for a MediaReader
    uint64_t projector_device_bytes = 0;  // and of a GPU's memory
    std::weak_ptr<Cluster> cluster;       // on its rank 0, which then shares the model out
    std::optional<Split> split;
    std::vector<double> rank_shares;  // of the model, in proportion; by default equal

    // A pool for many requests, as a server wants: it has `cache_memory` more, for them and the prompt cache.
    bool shared = false;
    std::optional<uint64_t> cache_memory;               // bytes; by default a share of the budget, if shared
    std::optional<std::filesystem::path> cache_folder;  // keeps the prompt cache on disk too
    uint64_t cache_disk = uint64_t{32} << 30;           // the most bytes in that folder

    Speculation speculation = Speculation::off;
    std::shared_ptr<const Checkpoint> draft_model;  // or a head for the model
    std::optional<int> draft_length;                // by default it adapts
};

}  // namespace taruca
