#include "hub/ollama_store.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "hub/checksum.h"
#include "hub/listing.h"
#include "os/file.h"
#include "os/system.h"

namespace taruca {
namespace ollama_store {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view layer_prefix = "application/vnd.ollama.image.";

constexpr std::pair<std::string_view, fs::path OllamaModel::*> single_layers[] = {
    {"model", &OllamaModel::weights},        {"projector", &OllamaModel::projector},
    {"template", &OllamaModel::go_template}, {"prompt", &OllamaModel::go_template},
    {"system", &OllamaModel::system},        {"params", &OllamaModel::parameters},
    {"messages", &OllamaModel::messages}};

// The user's own, and that of Ollama's Linux service.
std::vector<fs::path> folders() {
    if (const std::string_view own = environment_variable("OLLAMA_MODELS"); !own.empty()) return {own};
    return {home_folder() / ".ollama/models", "/usr/share/ollama/.ollama/models"};
}

// Without the usual host and namespace, and with a tag.
std::string short_name(std::string_view name) {
    for (const std::string_view prefix : {"registry.ollama.ai/", "library/"}) {
        if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
    }
    const bool has_tag = contains(name.substr(name.rfind('/') + 1), ":");
    return std::string(name) + (has_tag ? "" : ":latest");
}

// By name. Each is STORE/manifests/HOST/NAMESPACE/MODEL/TAG.
std::map<std::string, fs::path> manifests_in(const std::vector<fs::path>& stores) {
    std::map<std::string, fs::path> manifests;
    for (const fs::path& store : stores) {
        std::vector<fs::path> paths{store / "manifests"};
        for (int depth = 0; depth < 4; ++depth) {
            std::error_code unreadable;
            for (const fs::path& folder : std::exchange(paths, {})) {
                for (const fs::path& path : fs::directory_iterator(folder, unreadable)) paths.push_back(path);
            }
        }
        for (const fs::path& path : paths) {
            const std::string model =
                path.parent_path().lexically_relative(store / "manifests").generic_string();
            manifests.emplace(short_name(model + ":" + path.filename().string()), path);
        }
    }
    return manifests;
}

OllamaModel read_manifest(const std::string& name, const fs::path& path) {
    const fs::path blobs = (path / "../../../../../blobs").lexically_normal();
    OllamaModel model{.name = name, .manifest = path};
    const auto blob_of = [&](const Json& layer) {
        const std::string digest = layer.at("digest");
        if (!digest.starts_with("sha256") || digest.size() < 7 || !hub::is_hexadecimal(digest.substr(7), 64))
            fail("{} names a blob '{:.80}', which is no SHA-256", path.string(), digest);
        model.bytes += layer.value("size", uint64_t{0});
        return blobs / ("sha256-" + digest.substr(7));
    };
    try {
        const std::string text = read_file(path);
        model.digest = hub::sha256_of(text);
        const Json manifest = parse_json(text, path.string());
        model.config = blob_of(manifest.at("config"));
        for (const Json& layer : manifest.at("layers")) {
            const fs::path blob = blob_of(layer);
            const std::string type = layer.at("mediaType");
            const std::string kind = type.starts_with(layer_prefix) ? type.substr(layer_prefix.size()) : "";
            if (kind == "adapter") model.adapters.push_back(blob);
            if (kind == "license") model.licences.push_back(blob);
            if (kind == "model") model.is_derived = !layer.value("from", "").empty();
            for (const auto& [layer_kind, member] : single_layers) {
                if (kind == layer_kind) model.*member = blob;
            }
        }
    } catch (const Json::exception& error) {
        fail("{} is not one of Ollama's manifests: {}", path.string(), error.what());
    }
    if (model.weights.empty())
        fail("Ollama's {} has no GGUF weights here; it runs in the cloud, or is in another format", name);
    return model;
}

std::vector<OllamaModel> models_in(const std::vector<fs::path>& stores) {
    std::vector<OllamaModel> models;
    for (const auto& [name, path] : manifests_in(stores)) {
        try {
            models.push_back(read_manifest(name, path));
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): asking for it by name says what is wrong
        }
    }
    return models;
}

// Of several that share the weights, the one that the others were made from.
std::optional<OllamaModel> owner_of(const fs::path& file) {
    std::error_code error;
    const fs::path blob = fs::canonical(file, error);
    if (!blob.filename().string().starts_with("sha256-")) return std::nullopt;
    std::vector<OllamaModel> models = models_in({blob.parent_path().parent_path()});
    std::erase_if(models, [&](const OllamaModel& model) { return model.weights != blob; });
    if (models.empty()) return std::nullopt;
    return *std::ranges::min_element(models, {}, &OllamaModel::is_derived);
}

}  // namespace
}  // namespace ollama_store

std::vector<OllamaModel> list_ollama_models() {
    return ollama_store::models_in(ollama_store::folders());
}

std::optional<OllamaModel> find_ollama_model(const std::string& name) {
    if (present(name)) return ollama_store::owner_of(name);
    const std::string wanted = ollama_store::short_name(lower_case(name));
    for (const auto& [stored, path] : ollama_store::manifests_in(ollama_store::folders())) {
        if (lower_case(stored) == wanted) return ollama_store::read_manifest(stored, path);
    }
    return std::nullopt;
}

}  // namespace taruca
