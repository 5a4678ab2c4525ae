#include "models/projector_registry.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "formats/hf/mlx_folder.h"
#include "formats/hf/quantized_folder.h"
#include "models/blocks/vision_mapping.h"

// One line for each file in projectors/.
// clang-format off
#define TARUCA_PROJECTORS(ENTRY) \
    ENTRY(cogvlm_vision) \
    ENTRY(gemma3_vision) \
    ENTRY(gemma4_audio) \
    ENTRY(gemma4_vision) \
    ENTRY(glm4v) \
    ENTRY(glma) \
    ENTRY(idefics3) \
    ENTRY(internvl) \
    ENTRY(janus_pro) \
    ENTRY(kimi_vision) \
    ENTRY(lfm2_audio) \
    ENTRY(lfm2_vision) \
    ENTRY(llama4_vision) \
    ENTRY(musicflamingo) \
    ENTRY(pixtral) \
    ENTRY(qwen2_omni_audio) \
    ENTRY(qwen2_vision) \
    ENTRY(qwen2a) \
    ENTRY(qwen3_vision) \
    ENTRY(ultravox) \
    ENTRY(voxtral)
// clang-format on

#define TARUCA_DECLARE_PROJECTOR(name) \
    namespace name {                   \
    std::vector<Projector> describe(); \
    }
#define TARUCA_DESCRIBE_PROJECTOR(name) projectors::name::describe(),

namespace taruca {

namespace projectors {
TARUCA_PROJECTORS(TARUCA_DECLARE_PROJECTOR)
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
    std::vector<Projector> all;
    for (const auto& family : {TARUCA_PROJECTORS(TARUCA_DESCRIBE_PROJECTOR)})
        all.insert(all.end(), family.begin(), family.end());
    return all;
}

Projector find_by_name(std::string_view name, Modality modality) {
    std::vector<std::string_view> known;
    for (const Projector& projector : all_projectors()) {
        if (projector.modality != modality) continue;
        if (projector.name == name) return projector;
        known.push_back(projector.name);
    }
    fail(ErrorKind::unsupported,
         "the projector's type is '{}', which Taruca does not support; for {} it supports {}", name,
         modality == Modality::image ? "images" : "audio", fmt::join(known, ", "));
}

template <class Map>
Map without_prefix(const Map& tensors, std::string_view prefix) {
    Map shortened;
    for (const auto& [name, tensor] : tensors)
        shortened.emplace(name.starts_with(prefix) ? name.substr(prefix.size()) : name, tensor);
    return shortened;
}

// The first files of Gemma 3 and of Qwen2-VL have each layer of a feed-forward block under the other's name.
void mend_swapped_layers(Network& network) {
    if (!Scope(network).layer(0).has_tensor("ffn_up")) return;
    auto& tensors = network.weights.tensors;
    for (const Scope& layer : Scope(network).layers()) {
        if (!layer.has_tensor("ffn_up") ||
            layer.tensor("ffn_up").row_length() == layer.size("embedding_length"))
            continue;
        for (const char* kind : {"weight", "bias"}) {
            const auto up = tensors.find(fmt::format("blk.{}.ffn_up.{}", layer.layer_index(), kind));
            const auto down = tensors.find(fmt::format("blk.{}.ffn_down.{}", layer.layer_index(), kind));
            if (up != tensors.end() && down != tensors.end()) std::swap(up->second, down->second);
        }
    }
}

// llama.cpp's newer converter gives Llama 4's second norm the name of one that Gemma 4 has besides.
void mend_second_norms(Network& network) {
    auto& tensors = network.weights.tensors;
    if (tensors.contains("blk.0.ln2.weight") || !tensors.contains("blk.0.attn_post_norm.bias")) return;
    for (const Scope& layer : Scope(network).layers()) {
        for (const char* kind : {"weight", "bias"}) {
            auto norm = tensors.extract(fmt::format("blk.{}.attn_post_norm.{}", layer.layer_index(), kind));
            if (norm)
                tensors.emplace(fmt::format("blk.{}.ln2.{}", layer.layer_index(), kind),
                                std::move(norm.mapped()));
        }
    }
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
    if (settings.flag("clip.use_silu", false)) network.assumed.set(tower_activation_key, "silu");
    mend_swapped_layers(network);
    mend_second_norms(network);
    std::unique_ptr<MediaEncoder> encoder = projector.build(Scope(network), bounds);
    return {spelling.modality, std::move(network.plan), std::move(encoder), projector.architectures};
}

// Newer folders keep all their processors in one file.
JsonField processor_settings(const std::filesystem::path& folder, const char* place,
                             const char* own_file = "preprocessor_config.json") {
    const JsonField nested = JsonField(folder / "processor_config.json")[place];
    return nested ? nested : JsonField(folder / own_file);
}

// Pictures need none of these settings.
void map_video_or_forgo_it(const Mapping& tower, const std::filesystem::path& folder) {
    try {
        map_video_processor(tower,
                            processor_settings(folder, "video_processor", "video_preprocessor_config.json"));
    } catch (const Error& error) {
        log_warning("the model will read no video: {}", error.what());
        tower.set(no_video_key, true);
    }
}

// Adds a tower to the result. With several, each has its own key for its type.
void map_tower(const Projector& projector, const std::filesystem::path& path, const HuggingFaceFolder& folder,
               bool is_alone, Checkpoint& mapped) {
    const Spelling& spelling = *std::ranges::find(spellings, projector.modality, &Spelling::modality);
    const JoinedWeights joined = join_quantized_weights(folder);
    const HuggingFaceFolder source{folder.config, joined.checkpoint};
    Conversion conversion{source, std::string(spelling.keys), {.settings = mapped.settings}};
    Settings& settings = conversion.result.settings;
    settings.set(fmt::format("{}.projector_type", is_alone ? "clip" : spelling.keys),
                 std::string(projector.name));
    settings.set(spelling.flag, true);
    const Mapping tower(conversion);
    if (tower.config().contains("hidden_size")) tower.set("projection_dim", tower.size("hidden_size"));
    projector.map(tower, processor_settings(path, spelling.processor));
    if (projector.modality == Modality::image) map_video_or_forgo_it(tower, path);
    // llama.cpp takes a tower with neither flag to have the quick GELU.
    if (const std::string_view name = settings.text(tower_activation_key, "quick_gelu"); name != "quick_gelu")
        settings.set(name == "silu" ? "clip.use_silu" : "clip.use_gelu", true);
    reject_unused_companions(source.checkpoint, conversion.used_tensors);
    for (const auto& [name, scale] : joined.scales) {
        if (conversion.used_tensors.contains(name))
            fail(ErrorKind::unsupported,
                 "the projector's tensor {} has a scale of its own, which Taruca does not support", name);
    }

    for (const auto& [name, order] : joined.input_orders) {
        if (conversion.used_tensors.contains(name))
            fail(ErrorKind::unsupported,
                 "the projector's tensor {} is in activation order, which Taruca does not support", name);
    }

    mapped.settings = std::move(settings);
    for (auto& [name, tensor] : conversion.result.tensors) {
        const bool is_whole = name.starts_with("mm.") || name.starts_with("v.") || name.starts_with("a.");
        tensor.name = fmt::format("{}{}", is_whole ? "" : spelling.tensors, name);
        mapped.tensors.emplace(tensor.name, tensor);
    }
}

// A few configs have none of their own, and are given one as they are read.
std::string outer_model_type(const std::filesystem::path& folder, const JsonField& config) {
    if (config["model_type"].is_text()) return config["model_type"].text();
    if (!config["architectures"]) return "";
    const Settings values = read_huggingface_config(folder).values;
    return std::string(values.text("outer.model_type", values.text("model_type", "")));
}

}  // namespace

bool is_projector(const Checkpoint& checkpoint) {
    return checkpoint.settings.architecture() == "clip";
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

void require_fitting_model(const Tower& tower, const Checkpoint& model) {
    const std::string_view architecture = model.settings.text("general.architecture");
    if (!tower.architectures.empty() && std::ranges::count(tower.architectures, architecture) == 0) {
        fail("the projector is for another model: it serves {}, but the model's architecture is {}",
             fmt::format("{}", fmt::join(tower.architectures, ", ")), architecture);
    }
    const auto size = [&](std::string_view key, const Allowed<int>& allowed) -> int64_t {
        return read_size(model.settings, model.settings.own_key(key), allowed);
    };
    const int64_t deep_layers =
        tower.modality == Modality::image ? size("n_deepstack_layers", {.min = 0, .fallback = 0}) : 0;
    const int64_t width = size("embedding_length", {}) * (1 + deep_layers);
    const int64_t kinds =
        model.holds("blk.0.vis_attn_output.weight") ? 1 : 0;  // a row then ends with its own
    if (tower.encoder->width() != width + kinds) {
        fail("the projector is for another model: its rows have {} values, but the model's have {}",
             tower.encoder->width(), width + kinds);
    }
}

std::optional<Checkpoint> map_projector(const std::filesystem::path& folder) {
    const JsonField config(folder / "config.json");
    std::vector<Projector> towers = all_projectors();
    const std::string type = outer_model_type(folder, config);
    std::erase_if(towers, [&](const Projector& projector) {
        return std::ranges::count(projector.model_types, type) == 0 ||
               (projector.suits != nullptr && !projector.suits(config));
    });
    if (towers.empty()) return std::nullopt;
    const HuggingFaceFolder source = read_huggingface_folder(folder);
    if (is_mlx_folder(source.config.values)) return std::nullopt;  // it drops a tower, or rearranges it
    Checkpoint mapped{.files = source.checkpoint.files};
    mapped.settings.set("general.architecture", "clip");
    mapped.settings.set("general.type", "mmproj");
    for (const Projector& projector : towers)
        map_tower(projector, folder, source, towers.size() == 1, mapped);
    return mapped;
}

}  // namespace taruca
