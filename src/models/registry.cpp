#include "models/registry.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "formats/hf/quantized_folder.h"
#include "models/adapting.h"
#include "models/blocks/embedding_head.h"
#include "models/blocks/mtp.h"
#include "models/head_architecture.h"
#include "models/input_transforms.h"
#include "models/map_weights.h"

// One line for each file in architectures/.
// clang-format off
#define TARUCA_ARCHITECTURES(ENTRY) \
    ENTRY(afmoe) \
    ENTRY(apertus) \
    ENTRY(arcee) \
    ENTRY(bailingmoe2) \
    ENTRY(bailingmoe3) \
    ENTRY(bert) \
    ENTRY(bloom) \
    ENTRY(chatglm) \
    ENTRY(cogvlm) \
    ENTRY(cohere) \
    ENTRY(cohere2moe) \
    ENTRY(deepseek2) \
    ENTRY(deepseek32) \
    ENTRY(deepseek4) \
    ENTRY(dots1) \
    ENTRY(ernie4_5) \
    ENTRY(exaone) \
    ENTRY(exaone_moe) \
    ENTRY(falcon) \
    ENTRY(flint) \
    ENTRY(gemma) \
    ENTRY(gemma2) \
    ENTRY(gemma3) \
    ENTRY(gemma3n) \
    ENTRY(gemma4) \
    ENTRY(glm4) \
    ENTRY(glm4moe) \
    ENTRY(glm5_next) \
    ENTRY(gpt2) \
    ENTRY(gpt_oss) \
    ENTRY(gptneox) \
    ENTRY(granite) \
    ENTRY(hunyuan) \
    ENTRY(hy_v3) \
    ENTRY(hyperclovax) \
    ENTRY(inkling2) \
    ENTRY(jais2) \
    ENTRY(kimi_linear) \
    ENTRY(kolibri1) \
    ENTRY(laguna) \
    ENTRY(lfm2) \
    ENTRY(lfm3) \
    ENTRY(llama) \
    ENTRY(llama4) \
    ENTRY(mamba2) \
    ENTRY(mellum) \
    ENTRY(mimo2) \
    ENTRY(minicpm5_moe) \
    ENTRY(minimax_m2) \
    ENTRY(mistral3) \
    ENTRY(mistral4) \
    ENTRY(modern_bert) \
    ENTRY(mpnet) \
    ENTRY(muse_glimmer) \
    ENTRY(nemotron) \
    ENTRY(nemotron_h) \
    ENTRY(nomic_bert) \
    ENTRY(olmo) \
    ENTRY(olmo2) \
    ENTRY(olmoe) \
    ENTRY(openelm) \
    ENTRY(orion) \
    ENTRY(pangu_embedded) \
    ENTRY(phi2) \
    ENTRY(phi3) \
    ENTRY(phimoe) \
    ENTRY(qwen2) \
    ENTRY(qwen2moe) \
    ENTRY(qwen3) \
    ENTRY(qwen35) \
    ENTRY(qwen3moe) \
    ENTRY(qwen3vl) \
    ENTRY(qwen4exp) \
    ENTRY(seed_oss) \
    ENTRY(smollm3) \
    ENTRY(stablelm) \
    ENTRY(starcoder2) \
    ENTRY(step35) \
    ENTRY(t5) \
    ENTRY(whisper)
// clang-format on

#define TARUCA_DECLARE(name)              \
    namespace name {                      \
    std::vector<Architecture> describe(); \
    }
#define TARUCA_DESCRIBE(name) architectures::name::describe(),

namespace taruca {

namespace architectures {
TARUCA_ARCHITECTURES(TARUCA_DECLARE)
}

namespace {

constexpr const char* architecture_key = "general.architecture";
constexpr const char* mapping_error_key = "taruca.mapping_error";

std::vector<Architecture> all_architectures() {
    std::vector<Architecture> all;
    for (const auto& family : {TARUCA_ARCHITECTURES(TARUCA_DESCRIBE)})
        all.insert(all.end(), family.begin(), family.end());
    return all;
}

Architecture find_by_name(std::string_view name) {
    std::vector<std::string_view> known;
    for (const Architecture& architecture : all_architectures()) {
        if (architecture.name == name) return architecture;
        known.push_back(architecture.name);
    }
    fail(ErrorKind::unsupported,
         "the model's architecture is '{}', which Taruca does not support; it supports {}", name,
         fmt::join(known, ", "));
}

Architecture find_by_model_type(std::string_view type) {
    std::vector<std::string_view> known;
    for (const Architecture& architecture : all_architectures()) {
        if (architecture.suits != nullptr) continue;
        if (std::ranges::count(architecture.model_types, type) > 0) return architecture;
        known.insert(known.end(), architecture.model_types.begin(), architecture.model_types.end());
    }
    fail(ErrorKind::unsupported,
         "config.json has the model_type '{}', which Taruca does not support; it supports {}", type,
         fmt::join(known, ", "));
}

void require_weights(const Checkpoint& checkpoint) {
    if (checkpoint.tensors.empty() && checkpoint.unreadable_tensors.empty()) {
        fail("the model holds no weights; a vocabulary alone serves only 'tokenize' and 'template'");
    }
}

}  // namespace

void warn_of_unused_tensors(const Network& network) {
    std::vector<std::string_view> unused;
    for (const auto& [name, tensor] : network.weights.tensors) {
        if (!network.used_tensors.contains(name)) unused.push_back(name);
    }
    if (unused.empty()) return;
    log_warning("{} has no use for {} of the model's tensors, such as {}", network.architecture,
                unused.size(), unused.front());
}

Plan build_plan(const Checkpoint& checkpoint, const BuildOptions& options) {
    if (checkpoint.settings.contains(mapping_error_key))
        fail("{}", checkpoint.settings.text(mapping_error_key));
    require_weights(checkpoint);
    if (checkpoint.settings.text("general.type", "") == "adapter" ||
        checkpoint.settings.architecture() == "controlvector") {
        fail("the file is an adapter, not a model; give it with --lora or --control-vector, after its model");
    }
    if (checkpoint.settings.architecture() == "clip")
        fail("the file is a projector, not a model; keep it beside its model, or give it with --mmproj");
    if (head_kind(checkpoint)) fail("this is a drafter, not a model; give it with -md, after its model");
    const Architecture architecture = find_by_name(checkpoint.settings.text(architecture_key));
    if (is_mtp_only(checkpoint)) {
        fail("the file holds only an MTP head; keep it beside its model, or give it with -md");
    }
    Network network{checkpoint.settings,
                    options,
                    {.tensors = checkpoint.tensors, .unreadable_tensors = checkpoint.unreadable_tensors},
                    std::string(architecture.name)};
    network.embedding = embedding_task(checkpoint);
    attach_adapters(network);
    const ValueId logits = architecture.build(Scope(network));
    if (options.head != nullptr) attach_head(network, logits, *options.head);
    insert_control_vectors(network);
    network.plan.finish(logits, network.hidden);
    if (network.add_passes) network.add_passes();
    if (network.embedding) add_embedding_head(Scope(network));
    add_input_transforms(network);
    reject_unused_adapter_tensors(network);
    reject_unused_companions(checkpoint, network.used_tensors);
    warn_of_unused_tensors(network);
    return std::move(network.plan);
}

bool is_encoder(const Checkpoint& checkpoint) {
    const auto is_this_encoder = [&](const Architecture& known) {
        return known.is_encoder && known.name == checkpoint.settings.architecture();
    };
    if (head_kind(checkpoint)) return false;
    return !checkpoint.settings.flag(checkpoint.settings.own_key("attention.causal"), true) ||
           std::ranges::any_of(all_architectures(), is_this_encoder);
}

int layer_count(const Checkpoint& checkpoint) {
    const std::string prefix = fmt::format("{}.", checkpoint.settings.text(architecture_key));
    const int blocks = read_size(checkpoint.settings, prefix + "block_count", {.max = max_layers});
    return blocks - read_size(checkpoint.settings, prefix + "nextn_predict_layers", {0, blocks - 1, 0});
}

bool has_mtp_head(const Checkpoint& checkpoint) {
    return checkpoint.settings.contains(checkpoint.settings.own_key("nextn_predict_layers")) &&
           !head_kind(checkpoint) &&
           checkpoint.holds(fmt::format("blk.{}.nextn.eh_proj.weight", layer_count(checkpoint)));
}

bool is_mtp_only(const Checkpoint& checkpoint) {
    const auto first = checkpoint.tensors.lower_bound("blk.0.");
    return has_mtp_head(checkpoint) &&
           (first == checkpoint.tensors.end() || !first->first.starts_with("blk.0."));
}

void drop_folder_only_head(Checkpoint& checkpoint) {
    Settings& settings = checkpoint.settings;
    if (!settings.flag(folder_only_head_key, false)) return;
    log_warning(
        "leaving out the MTP head, since llama.cpp would refuse the file; the folder can draft with it");
    const int layers = layer_count(checkpoint);
    const std::string prefix = fmt::format("blk.{}.", layers);
    std::erase_if(checkpoint.tensors, [&](const auto& entry) { return entry.first.starts_with(prefix); });
    settings.set(settings.own_key("block_count"), layers);
    settings.set(settings.own_key("nextn_predict_layers"), 0);
    settings.set(folder_only_head_key, false);
}

int trained_context(const Checkpoint& checkpoint) {
    const std::string_view architecture = checkpoint.settings.text(architecture_key);
    return read_size(checkpoint.settings, fmt::format("{}.context_length", architecture), {});
}

std::optional<Token> decoder_start(const Checkpoint& checkpoint) {
    const std::string key = checkpoint.settings.own_key("decoder_start_token_id");
    if (!checkpoint.settings.contains(key)) return std::nullopt;
    return read_size(checkpoint.settings, key, {.min = 0});
}

Architecture architecture_of(const HuggingFaceConfig& config) {
    if (const auto head = head_architecture(config.values)) return {.name = head->name, .map = head->map};
    const std::string_view type = config.values.text("model_type");
    for (const Architecture& special : all_architectures()) {
        if (special.suits == nullptr || std::ranges::count(special.model_types, type) == 0) continue;
        if (special.suits(config.values)) return special;
    }
    return find_by_model_type(type);
}

void require_supported(const HuggingFaceConfig& config) {
    const Architecture architecture = architecture_of(config);
    require_supported_quantization(config);
    const HuggingFaceFolder folder{config};
    Conversion trial{.source = folder, .architecture = std::string(architecture.name), .partial = true};
    try {
        architecture.map(Mapping(trial));
    } catch (const Error& error) {
        if (error.kind == ErrorKind::unsupported) throw;  // any other fault may be for want of the tensors
    }
}

Checkpoint map_huggingface_folder(const HuggingFaceFolder& folder) {
    try {
        require_weights(folder.checkpoint);
        const Architecture architecture = architecture_of(folder.config);
        require_supported_quantization(folder.config);
        return map_weights(folder, architecture);
    } catch (const Error& error) {
        Checkpoint unmapped = folder.checkpoint;
        for (const auto& [key, value] : folder.config.values.all())
            unmapped.settings.set("config." + key, value);
        unmapped.settings.set(mapping_error_key, error.what());
        return unmapped;
    }
}

}  // namespace taruca
