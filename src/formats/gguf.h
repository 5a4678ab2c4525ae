#pragma once

#include <filesystem>

#include "formats/checkpoint.h"

namespace taruca {

// Reads the header of a GGUF file, version 2 or 3. Any shard of a split model gives the whole model.
// Weights stay on disk until a tensor is read.
Checkpoint read_gguf(const std::filesystem::path& path);

}  // namespace taruca
