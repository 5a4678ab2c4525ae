#pragma once

#include <filesystem>

namespace taruca {

enum class ModelKind { gguf, huggingface_folder };

struct ModelPath {
    ModelKind kind;
    std::filesystem::path path;  // for read_gguf or read_huggingface_folder
};

// A .safetensors or .json file means its folder. A folder without safetensors that holds one GGUF model
// means that model. Any other file counts as GGUF, and read_gguf says what it is if it is not.
ModelPath identify_model(const std::filesystem::path& path);

}  // namespace taruca
