#pragma once

#include <filesystem>
#include <string>

#include "formats/checkpoint.h"

namespace taruca {

// A projector as its mmproj file should hold it. Its matrices get the type of the model's `mix` if that is
// f32, f16, bf16 or q8_0, and otherwise 16 bits. With no mix they keep their types.
Checkpoint prepare_projector(const Checkpoint& projector, const std::string& mix);

// mmproj-NAME beside the model's file NAME, which is also llama.cpp's choice.
std::filesystem::path projector_path_for(const std::filesystem::path& model);

}  // namespace taruca
