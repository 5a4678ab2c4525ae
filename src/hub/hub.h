#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

// Models by name, owner/repo[:quant], from the Hugging Face hub and the cache that its clients share.
namespace taruca {

// These apply to safetensors, whose config and tokenizer are files of their own.
struct Fetch {
    bool weights = true;  // if false, the model's path is that of its config.json
    // Gets the folder before any weights are downloaded into it, and throws to refuse the model.
    std::function<void(const std::filesystem::path&)> check;
};

// The GGUF file or Hugging Face folder that `name` means. A path that exists is returned as it is. A hub
// name comes from the cache with no use of the network, or else is downloaded.
std::filesystem::path locate_model(const std::string& name, const Fetch& fetch = {});

// Likewise, but a model that would be downloaded gets stand-ins in `folder`: sparse files of the true sizes,
// each with as much of its start as `is_enough` asks for.
using IsEnough = std::function<bool(const std::filesystem::path& start)>;
std::filesystem::path outline_model(const std::string& name, const std::filesystem::path& folder,
                                    const IsEnough& is_enough);

// Downloads the mmproj file of a cached GGUF model's repository, if it has one and the cache lacks it. A
// failure is only a warning. Does nothing for a path.
void fetch_projector(const std::string& name);

// Downloads whatever the cache lacks of the model's newest version, its projector included.
std::filesystem::path pull_model(const std::string& name);

struct CachedModel {
    std::string name;
    uint64_t bytes;
    bool finished;  // false for the remains of an interrupted download
};

// In order of name.
std::vector<CachedModel> list_models();

// Removes one quant, or with none named the whole repository. Returns the bytes freed.
uint64_t remove_model(const std::string& name);

}  // namespace taruca
