#pragma once

#include <filesystem>

#include "formats/checkpoint.h"

namespace taruca {

// A model as transformers saves it, before an architecture maps it to GGUF's names.
struct HuggingFaceFolder {
    // config.json under dotted keys, such as "rope_scaling.factor". Nulls and empty lists are left out.
    // A list of objects, of lists or of mixed kinds is flattened by position: "layers.0.size".
    Settings config;
    // Tensors under their Hugging Face names; none if the folder has only a tokenizer. The settings hold
    // the tokenizer and the recommended sampling (general.sampling.*), already under GGUF's keys.
    Checkpoint checkpoint;
};

HuggingFaceFolder read_huggingface_folder(const std::filesystem::path& folder);

}  // namespace taruca
