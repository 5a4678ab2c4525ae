#include "formats/model_path.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/model_file_name.h"
#include "formats/gguf/gguf.h"
#include "os/file.h"
#include "os/system.h"

namespace taruca {
namespace {

// One file for each model: of a split one, the first shard that is present.
std::vector<std::string> gguf_models(const std::filesystem::path& folder) {
    std::vector<std::string> models;
    std::set<std::string> seen;
    for (const std::string& name : names_with_extension(folder, ".gguf")) {
        if (is_gguf_companion(name)) continue;
        const auto shard = parse_shard_name(name);
        if (seen.insert(shard ? shard->sibling(1) : name).second) models.push_back(name);
    }
    return models;
}

}  // namespace

ModelPath identify_model(const std::filesystem::path& path) {
    std::error_code error;
    if (!std::filesystem::exists(path, error)) {
        fail("cannot open {}: {}", path.string(), error ? error.message() : "No such file or directory");
    }
    // Links are not followed to their targets: in a hub cache those have no useful name or neighbours.
    if (!std::filesystem::is_directory(path, error)) {
        if (path.extension() != ".safetensors" && path.extension() != ".json") return {ModelKind::gguf, path};
        return {ModelKind::huggingface_folder, folder_of(path)};
    }
    const std::vector<std::string> models = gguf_models(path);
    if (models.empty() || !names_with_extension(path, ".safetensors").empty()) {
        return {ModelKind::huggingface_folder, path};
    }
    if (models.size() > 1) {
        fail("{} holds {} GGUF models; give the path of one: {:.1000}", path.string(), models.size(),
             fmt::format("{}", fmt::join(models, ", ")));
    }
    return {ModelKind::gguf, path / models.front()};
}

std::vector<std::string> names_with_extension(const std::filesystem::path& folder,
                                              std::string_view extension) {
    std::error_code error;
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
        std::string name = entry.path().filename().string();
        if (name.ends_with(extension) && !name.starts_with('.')) names.push_back(std::move(name));
    }
    if (error) fail("cannot list the folder {}: {}", folder.string(), error.message());
    std::ranges::sort(names);
    return names;
}

std::vector<std::string> gguf_names_if_listed(const std::filesystem::path& folder) {
    try {
        return names_with_extension(folder, ".gguf");
    } catch (const Error&) {
        return {};
    }
}

bool holds_header(const std::filesystem::path& start) {
    try {
        if (start.extension() == ".safetensors") {
            const InputFile file(start);
            uint64_t length = 0;
            file.read(0, std::as_writable_bytes(std::span(&length, 1)));
            return length <= file.size() - sizeof length;
        }
        read_gguf_value_types(start);
        return true;
    } catch (const Error&) {
        return false;
    }
}

}  // namespace taruca
