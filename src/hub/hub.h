#pragma once

#include <filesystem>
#include <string>

namespace taruca {

// The GGUF file or Hugging Face folder that `name` means. A path that exists is returned as it is. A hub
// name, owner/repo[:quant], comes from the cache with no use of the network, or else is downloaded.
std::filesystem::path locate_model(const std::string& name);

}  // namespace taruca
