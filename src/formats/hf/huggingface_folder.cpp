#include "formats/hf/huggingface_folder.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/model_file_name.h"
#include "formats/hf/json_field.h"
#include "formats/hf/safetensors.h"
#include "formats/hf/sentence_transformers.h"
#include "formats/hf/tokenizer_json.h"
#include "formats/model_path.h"
#include "formats/stored_tensor.h"
#include "formats/tokenizer_rules.h"
#include "os/system.h"

namespace taruca {
namespace {

namespace fs = std::filesystem;

constexpr size_t max_key_bytes = 1024;  // keeps flattening linear in the size of the file

bool is_whole(const Json& value) {
    return value.is_number_integer() &&
           (!value.is_number_unsigned() || value.get<uint64_t>() <= std::numeric_limits<int64_t>::max());
}

// Nothing for what Settings cannot hold as one value.
std::optional<Settings::Value> to_setting(const Json& value) {
    if (value.is_boolean()) return value.get<bool>();
    if (is_whole(value)) return value.get<int64_t>();
    if (value.is_number()) return value.get<double>();
    if (value.is_string()) return value.get<std::string>();
    if (!value.is_array() || value.empty()) return std::nullopt;

    const auto all = [&](auto test) { return std::all_of(value.begin(), value.end(), test); };
    if (all(std::mem_fn(&Json::is_boolean))) {
        const auto flags = value.get<std::vector<bool>>();
        return Settings::Integers(flags.begin(), flags.end());
    }
    if (all(is_whole)) return value.get<Settings::Integers>();
    if (all(std::mem_fn(&Json::is_number))) return value.get<Settings::Numbers>();
    if (all(std::mem_fn(&Json::is_string))) return value.get<Settings::Texts>();
    return std::nullopt;
}

void flatten(const Json& container, const std::string& prefix, const fs::path& path,
             HuggingFaceConfig& config) {
    for (const auto& item : container.items()) {
        const std::string key = prefix + item.key();
        if (key.size() > max_key_bytes) {
            fail("{} has a key longer than the limit of {} bytes: {:.80}", path.string(), max_key_bytes, key);
        }
        if (auto value = to_setting(item.value())) {
            config.values.set(key, std::move(*value));
        } else if (item.value().is_null()) {
            config.nulls.insert(key);
        } else if (item.value().is_structured()) {
            flatten(item.value(), key + ".", path, config);
        }
    }
}

// The names of those settings that make transformers choose other tokens, in ways that Taruca lacks.
std::string unsupported_sampling(const Json& config) {
    const std::pair<const char*, Json> neutral[] = {{"encoder_no_repeat_ngram_size", 0},
                                                    {"encoder_repetition_penalty", 1},
                                                    {"epsilon_cutoff", 0},
                                                    {"eta_cutoff", 0},
                                                    {"exponential_decay_length_penalty", nullptr},
                                                    {"forced_bos_token_id", nullptr},
                                                    {"forced_eos_token_id", nullptr},
                                                    {"guidance_scale", 1},
                                                    {"num_beams", 1},
                                                    {"penalty_alpha", 0},
                                                    {"sequence_bias", nullptr},
                                                    {"top_h", nullptr}};
    std::string names;
    for (const auto& [name, off] : neutral) {
        const Json value = config.value(name, Json());
        if (!value.empty() && value != off) names += fmt::format("{}{}", names.empty() ? "" : ", ", name);
    }
    return names;
}

// Settings has no lists of lists, so each list ends with -1. Anything else stays as it is.
Json joined_lists(const Json& lists) {
    if (!lists.is_array()) return lists;
    Json joined = Json::array();
    for (const Json& list : lists) {
        if (!list.is_array()) return lists.dump();
        joined.insert(joined.end(), list.begin(), list.end());
        joined.push_back(-1);
    }
    return joined;
}

void read_sampling(const Json& config, Settings& settings) {
    // Whatever samples checks these, and warns of a bad one.
    const auto set = [&](const Json& value, std::string_view key) {
        if (!value.is_null() && value != Json::array())
            settings.set(std::string(key), to_setting(value).value_or(value.dump()));
    };
    const auto copy = [&](const char* name, std::string_view key) { set(config.value(name, Json()), key); };
    if (config.contains("no_timestamps_token_id")) {  // Whisper, which decodes by rules of its own
        copy("suppress_tokens", "taruca.speech.suppress_tokens");
        copy("is_multilingual", "taruca.speech.is_multilingual");
        return;
    }
    copy("temperature", "general.sampling.temp");
    copy("top_k", "general.sampling.top_k");
    copy("top_p", "general.sampling.top_p");
    copy("min_p", "general.sampling.min_p");
    copy("repetition_penalty", "general.sampling.penalty_repeat");
    if (const Json penalty = config.value("repetition_penalty", Json()); penalty.is_number() && penalty != 1)
        settings.set("taruca.sampling.repeat_covers_all", true);  // transformers has no window
    copy("typical_p", "taruca.sampling.typical_p");
    copy("suppress_tokens", "tokenizer.ggml.suppress_tokens");
    copy("begin_suppress_tokens", "taruca.sampling.begin_suppress_tokens");
    set(joined_lists(config.value("bad_words_ids", Json())), "taruca.sampling.bad_words_ids");
    for (const char* name : {"no_repeat_ngram_size", "min_length", "min_new_tokens"}) {
        if (config.value(name, Json()) != 0) copy(name, fmt::format("taruca.sampling.{}", name));
    }
    const Json stops = config.value("stop_strings", Json());
    set(stops.is_string() ? Json::array({stops}) : stops, "taruca.sampling.stop_strings");
    if (config.value("do_sample", Json()) == Json(false)) settings.set("general.sampling.temp", 0.0);
    if (std::string names = unsupported_sampling(config); !names.empty())
        settings.set("taruca.sampling.unsupported", std::move(names));
}

Checkpoint read_shards(const fs::path& folder, const std::set<std::string>& names) {
    Checkpoint checkpoint;
    for (const std::string& name : names) {
        const fs::path path = folder / name;
        if (!present(path)) fail("a shard is missing: {}; download it into the same folder", path.string());
        merge_shard(read_safetensors(path), path, checkpoint);
    }
    return checkpoint;
}

Checkpoint read_indexed_shards(const fs::path& index_path) {
    const Json places = read_json_object(index_path).value("weight_map", Json());
    if (!places.is_object()) fail("{} is damaged: its weight_map must be an object", index_path.string());
    std::set<std::string> names;
    for (const auto& place : places.items()) {
        if (!place.value().is_string() || !is_contained_path(place.value().get<std::string>())) {
            fail("{} is damaged: the weight_map entry for {:.200} must name a file inside the folder",
                 index_path.string(), place.key());
        }
        names.insert(place.value().get<std::string>());
    }
    Checkpoint checkpoint = read_shards(index_path.parent_path(), names);
    for (const auto& place : places.items()) {
        if (checkpoint.holds(place.key())) continue;
        fail("{} puts tensor {:.200} in {}, which lacks it; download the model again", index_path.string(),
             place.key(), place.value().get<std::string>());
    }
    return checkpoint;
}

// The usual names come first, in transformers' order. Failing those, the folder must hold just one model.
Checkpoint read_weights(const fs::path& folder) {
    if (const fs::path path = folder / "model.safetensors"; present(path)) return read_safetensors(path);
    if (const fs::path path = folder / "model.safetensors.index.json"; present(path)) {
        return read_indexed_shards(path);
    }
    const std::vector<std::string> names = names_with_extension(folder, ".safetensors");
    if (names.empty()) {
        for (const std::string& name : names_with_extension(folder, ".bin")) {
            if (!name.starts_with("pytorch_model")) continue;
            fail(
                "{} has its weights only as a PyTorch pickle, {}; get the model as safetensors or GGUF "
                "(save_pretrained in transformers writes safetensors)",
                folder.string(), name);
        }
        return {};
    }
    std::set<std::string> shards = {names.front()};
    if (const auto shard = parse_shard_name(names.front())) {
        for (int number = 1; number <= shard->count; ++number) shards.insert(shard->sibling(number));
    }
    if (!std::ranges::includes(shards, names)) {
        fail("{} has several safetensors files and no model.safetensors.index.json to choose among them",
             folder.string());
    }
    return read_shards(folder, shards);
}

// Weights are of use without a tokenizer, so its fault is kept for whatever needs one.
void read_tokenizer(const fs::path& folder, Checkpoint& checkpoint) {
    try {
        Settings settings = checkpoint.settings;
        read_huggingface_tokenizer(folder, settings);
        checkpoint.settings = std::move(settings);
    } catch (const Error& error) {
        if (checkpoint.tensors.empty()) throw;
        checkpoint.settings.set(tokenizer_error_key, std::string(error.what()));
    }
}

}  // namespace

HuggingFaceConfig read_huggingface_config(const fs::path& folder) {
    const fs::path path = folder / "config.json";
    if (!present(path) && present(folder / "adapter_config.json")) {
        fail("{} is an adapter, not a model; give it with --lora, after the model that it was trained on",
             folder.string());
    }
    Json object = read_json_object(path);
    // Qwen's Omni models keep what reads and writes text apart from what speaks.
    if (Json thinker = object.value("thinker_config", Json()); thinker.is_object()) object.update(thinker);
    // These have code of their own, and so no type, or another name for their language model's settings.
    for (const auto& [name, type] :
         {std::pair{"CogVLMForCausalLM", "cogvlm"}, {"Lfm2AudioForConditionalGeneration", "lfm2_audio"}}) {
        if (object.value("architectures", Json()) == Json::array({name})) object.emplace("model_type", type);
    }
    for (const auto& [type, key] : {std::pair{"internvl_chat", "llm_config"}, {"lfm2_audio", "lfm"}}) {
        if (object.value("model_type", Json()) == type)
            object.emplace("text_config", object.value(key, Json()));
    }
    HuggingFaceConfig config;
    // A multimodal model keeps its language model's settings apart, and they win. What they displace
    // moves under "outer".
    Json merged = object;
    if (const auto text = object.find("text_config"); text != object.end() && text->is_object()) {
        merged.erase("head_dim");  // Music Flamingo's is its encoder's
        merged.update(*text);
        merged["outer"] = Json::object();
        for (const auto& item : text->items()) {
            if (object.contains(item.key())) merged["outer"][item.key()] = object[item.key()];
        }
    }
    if (const char* name = "hadamard_packing.json"; present(folder / name))
        merged["rotation_manifest"] = name;
    flatten(merged, "", path, config);
    return config;
}

HuggingFaceFolder read_huggingface_folder(const fs::path& folder) {
    HuggingFaceFolder model{.checkpoint = read_weights(folder)};
    read_tokenizer(folder, model.checkpoint);

    const bool only_tokenizer = model.checkpoint.tensors.empty() && !model.checkpoint.settings.all().empty();
    if (present(folder / "config.json") || present(folder / "adapter_config.json")) {
        model.config = read_huggingface_config(folder);
        read_sentence_transformers(folder, model);
        model.checkpoint.files.push_back(folder / "config.json");
    } else if (!only_tokenizer) {
        fail("{} holds no model: it needs a GGUF file, or config.json beside safetensors files",
             folder.string());
    }
    for (const char* name : {"generation_config.json", "config.json"}) {  // in transformers' order
        if (!present(folder / name)) continue;
        read_sampling(read_json_object(folder / name), model.checkpoint.settings);
        break;
    }
    return model;
}

}  // namespace taruca
