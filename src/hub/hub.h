#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Models by name, owner/repo[:quant], from the Hugging Face hub and the cache that its clients share.
namespace taruca {

// Whether the start of a file holds all of its header.
using IsEnough = std::function<bool(const std::filesystem::path& start)>;

// Told of each piece of a file as it arrives. It may throw, which ends the download.
using DownloadWatcher = std::function<void(std::string_view checksum, uint64_t done, uint64_t total)>;

struct Fetch {
    bool weights = true;  // if false, the path of a model in safetensors is that of its config.json
    // Throws to refuse a model before its weights are downloaded. It gets the folder of a model in
    // safetensors, and if there is an `is_enough`, a GGUF file's stand-in: a sparse file of the true size,
    // with only its header.
    std::function<void(const std::filesystem::path&)> check;
    IsEnough is_enough;
    bool verify = false;  // the checksums of cached files
    DownloadWatcher watcher;
};

// The GGUF file or Hugging Face folder that `name` means. A path that exists is returned as it is. A name
// comes from Ollama's store or the cache with no use of the network, or else is downloaded.
std::filesystem::path locate_model(const std::string& name, const Fetch& fetch = {});

// Nothing unless the cache has all of it. It never uses the network.
std::optional<std::filesystem::path> find_cached_model(const std::string& name);

// As locate_model, but a model that would be downloaded gets stand-ins in `folder`.
std::filesystem::path outline_model(const std::string& name, const std::filesystem::path& folder,
                                    const IsEnough& is_enough);

// Downloads the mmproj file of a cached GGUF model's repository, if it has one and the cache lacks it. A
// failure is only a warning. Does nothing for a path.
void fetch_projector(const std::string& name, const Fetch& fetch = {});

// Of the GGUF files in a folder or a repository, those whose own names start with `prefix`, such as "mtp-".
// The name most like the model's comes first.
std::vector<std::string> heads_for(std::string_view model, std::string_view prefix,
                                   std::vector<std::string> names);

// As fetch_projector, for the best head beside a cached GGUF model that passes the check, unless the cache
// has one.
void fetch_head(const std::string& name, const std::vector<std::string_view>& prefixes, const Fetch& fetch);

// Downloads whatever the cache lacks of the model's newest version, its projector included, and whatever
// is damaged there.
std::filesystem::path pull_model(const std::string& name, const DownloadWatcher& watcher = {});

struct CachedModel {
    std::string name;
    uint64_t bytes;
    bool finished;      // false for the remains of an interrupted download, which have no more than this
    std::string label;  // its quant, "safetensors" or "adapter"
    std::filesystem::path path;
};

// In order of name.
std::vector<CachedModel> list_models();

// Removes one quant, or with none named the whole repository. Returns the bytes freed.
uint64_t remove_model(const std::string& name);

}  // namespace taruca
