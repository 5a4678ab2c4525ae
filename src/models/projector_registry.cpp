#include "models/projector_registry.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "formats/quantized_folder.h"

// One line for each file in projectors/.
// clang-format off
#define TARUCA_PROJECTORS(ENTRY)

// clang-format on

#define TARUCA_DECLARE(name) Projector name();
#define TARUCA_DESCRIBE(name) projectors::name(),

namespace taruca {

namespace projectors {
TARUCA_PROJECTORS(TARUCA_DECLARE)
}

namespace {

// How GGUF spells what belongs to a tower.
struct Spelling {
    Modality modality;
    std::string_view keys;
    std::string_view tensors;
    const char* flag;
    const char* processor;  // its place in processor_config.json
};

constexpr std::array spellings{
    Spelling{Modality::image, "clip.vision", "v.", "clip.has_vision_encoder", "image_processor"},
    Spelling{Modality::audio, "clip.audio", "a.", "clip.has_audio_encoder", "feature_extractor"}};

std::vector<Projector> all_projectors() {
    return {TARUCA_PROJECTORS(TARUCA_DESCRIBE)};
}

Projector find_by_name(std::string_view name, Modality modality) {
    std::vector<std::string_view> known;
    for (const Projector& projector : all_projectors()) {
        if (projector.modality != modality) continue;
        if (projector.name == name) return projector;
        known.push_back(projector.name);
    }
    fail("the projector's type is '{}', which Taruca does not support; for {} it supports {}", name,
         modality == Modality::image ? "images" : "audio", fmt::join(known, ", "));
}

template <class Map>
Map without_prefix(const Map& tensors, std::string_view prefix) {
    Map shortened;
    for (const auto& [name, tensor] : tensors)
        shortened.emplace(name.starts_with(prefix) ? name.substr(prefix.size()) : name, tensor);
    return shortened;
}

Tower build_tower(const Checkpoint& checkpoint, const Spelling& spelling, const ImageRows& bounds) {
    const std::string own_type = fmt::format("{}.projector_type", spelling.keys);
    const Settings& settings = checkpoint.settings;
    const Projector projector = find_by_name(
        settings.text(settings.contains(own_type) ? own_type : "clip.projector_type"), spelling.modality);
    const BuildOptions options;
    Network network{settings,
                    options,
                    {.tensors = without_prefix(checkpoint.tensors, spelling.tensors),
                     .unreadable_tensors = without_prefix(checkpoint.unreadable_tensors, spelling.tensors)},
                    std::string(spelling.keys)};
    std::unique_ptr<MediaEncoder> encoder = projector.build(Scope(network), bounds);
    return {spelling.modality, std::move(network.plan), std::move(encoder)};
}

// Newer folders keep all their processors in one file.
JsonField processor_settings(const std::filesystem::path& folder, const Spelling& spelling) {
    const JsonField nested = JsonField(folder / "processor_config.json")[spelling.processor];
    return nested ? nested : JsonField(folder / "preprocessor_config.json");
}

Checkpoint map_with(const Projector& projector, const std::filesystem::path& path) {
    const Spelling& spelling = *std::ranges::find(spellings, projector.modality, &Spelling::modality);
    const HuggingFaceFolder folder = read_huggingface_folder(path);
    const JoinedWeights joined = join_quantized_weights(folder);
    const HuggingFaceFolder source{folder.config, joined.checkpoint};
    Conversion conversion{source, std::string(spelling.keys)};
    Settings& settings = conversion.result.settings;
    settings.set("general.architecture", "clip");
    settings.set("general.type", "mmproj");
    settings.set("clip.projector_type", std::string(projector.name));
    settings.set(spelling.flag, true);
    const Mapping tower(conversion);
    if (tower.config().contains("hidden_size")) tower.set("projection_dim", tower.size("hidden_size"));
    projector.map(tower, processor_settings(path, spelling));
    reject_unused_companions(source.checkpoint, conversion.used_tensors);
    for (const auto& [name, scale] : joined.scales) {
        if (conversion.used_tensors.contains(name))
            fail("the projector's tensor {} has a scale of its own, which Taruca does not support", name);
    }

    Checkpoint mapped{.settings = std::move(settings), .files = folder.checkpoint.files};
    for (auto& [name, tensor] : conversion.result.tensors) {
        const bool is_whole = name.starts_with("mm.") || name.starts_with("v.") || name.starts_with("a.");
        tensor.name = fmt::format("{}{}", is_whole ? "" : spelling.tensors, name);
        mapped.tensors.emplace(tensor.name, tensor);
    }
    return mapped;
}

}  // namespace

bool is_projector(const Checkpoint& checkpoint) {
    return checkpoint.settings.text("general.architecture", "") == "clip";
}

std::vector<Tower> build_towers(const Checkpoint& projector, const ImageRows& bounds) {
    std::vector<Tower> towers;
    for (const Spelling& spelling : spellings) {
        if (projector.settings.flag(spelling.flag, false))
            towers.push_back(build_tower(projector, spelling, bounds));
    }
    if (towers.empty()) fail("the file is no projector: it has neither a vision nor an audio encoder");
    return towers;
}

std::optional<Checkpoint> map_projector(const std::filesystem::path& folder) {
    const JsonField type = JsonField(folder / "config.json")["model_type"];
    for (const Projector& projector : all_projectors()) {
        if (type.is_text() && std::ranges::count(projector.model_types, type.text()) > 0)
            return map_with(projector, folder);
    }
    return std::nullopt;
}

}  // namespace taruca
