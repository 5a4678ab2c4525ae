#include "hub/variants.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <tuple>

#include "base/error.h"
#include "base/json.h"
#include "base/model_file_name.h"
#include "base/strings.h"
#include "hub/model_name.h"
#include "os/file.h"
#include "os/system.h"

namespace taruca::hub {
namespace {

// Nearest first to the usual balance of size and quality. "Q4" stands for any other label that starts so.
// Anything else follows, in order of name.
constexpr auto preferred_labels = std::to_array<std::string_view>(
    {"Q4_K_M", "Q4_K_XL", "Q4_K",   "Q4_K_S", "IQ4_XS", "IQ4_NL", "Q4_0", "MXFP4",       "MXFP4_MOE",
     "NVFP4",  "Q4",      "Q5_K_M", "Q5_K_S", "Q5",     "Q6",     "Q8",   "safetensors", "IQ4_K",
     "IQ4_KS", "IQ4_KSS", "IQ4_KT", "IQ5_K",  "IQ5_KS", "BF16",   "F16",  "FP16"});

// Types that were repacked for one engine's kernels, or that Taruca lacks.
bool is_unreadable(std::string_view quant) {
    if (has_word("IQ2_K_R4 IQ3_K_R4 IQ4_K_R4 IQ5_K_R4 IQ4_KS_R4 IQ5_KS_R4", quant)) return false;
    return std::ranges::any_of(
        std::array{"_R4", "_R8", "_R16", "_4_4", "_4_8", "_8_8", "_BN", "Q8_KV", "Q4_2", "Q4_3"},
        [&](const char* part) { return contains(quant, part); });
}

auto preference(std::string_view label) {
    if (label.starts_with("UD-")) label.remove_prefix(3);
    if (label.ends_with("_R4")) label.remove_suffix(3);
    return std::min(std::ranges::find(preferred_labels, label),
                    std::ranges::find(preferred_labels, label.substr(0, 2)));
}

// "Q4_K_M" from "model.q4_k_m.gguf", or "UD-IQ2_M" from "UD-IQ2_M/model.gguf". The last such word counts.
std::string quant_in(const std::string& path) {
    const std::string text = upper_case(path);
    for (size_t start = text.size(); start-- > 0;) {
        if (start > 0 && std::isalnum(static_cast<uint8_t>(text[start - 1])) != 0) continue;
        const std::string_view rest = std::string_view(text).substr(start);
        const auto starts_quant = [&](std::string_view stem) {
            return rest.starts_with(stem) && rest.find_first_of("123456789") == stem.size();
        };
        if (std::ranges::any_of(std::array{"Q", "IQ", "TQ", "PQ", "PTQ", "F", "BF", "FP", "MXFP", "NVFP"},
                                starts_quant)) {
            const bool dynamic = std::string_view(text).substr(0, start).ends_with("UD-");
            return (dynamic ? "UD-" : "") + std::string(rest.substr(0, rest.find_first_of("-./")));
        }
    }
    return {};
}

std::vector<Variant> gguf_variants(const std::set<std::string>& paths) {
    std::vector<Variant> variants;
    for (const std::string& path : paths) {
        if (!path.ends_with(".gguf") || is_gguf_companion(path)) continue;
        Variant variant{.label = quant_in(path), .entry = path, .files = {path}};
        if (const auto shard = parse_shard_name(path)) {
            if (shard->number != 1) continue;
            // The first missing shard is enough to show that the model is not whole.
            for (int number = 2; number <= shard->count && paths.contains(variant.files.back()); ++number) {
                variant.files.push_back(shard->sibling(number));
            }
        }
        variants.push_back(std::move(variant));
    }
    // Where a quant repeats, the shortest path is the plain model.
    std::ranges::sort(variants, {}, [](const Variant& variant) {
        return std::tuple(variant.entry.size(), std::string_view(variant.entry));
    });
    std::set<std::string> taken = {""};
    for (Variant& variant : variants) {
        if (!taken.insert(variant.label).second) variant.label = variant.entry;
    }
    return variants;
}

std::set<std::string> shards_in_index(const std::filesystem::path& path) {
    if (!present(path)) return {};
    const Json index = parse_json(read_text_file(path), path.string());
    if (!index.contains("weight_map")) fail("{} is damaged: it has no weight_map", path.string());
    std::set<std::string> shards;
    for (const Json& name : index["weight_map"]) {
        if (!name.is_string() || !is_contained_path(name.get<std::string>())) {
            fail("{} is damaged: its weight_map must name files inside the folder", path.string());
        }
        shards.insert(name.get<std::string>());
    }
    return shards;
}

// Such as 1_Pooling/config.json, of sentence-transformers.
bool is_in_module(std::string_view path, std::string_view name) {
    return path.find_first_not_of("0123456789") == 1 && path[1] == '_' &&
           path.substr(path.find('/') + 1) == name;
}

std::optional<Variant> safetensors_variant(const std::set<std::string>& paths,
                                           const std::filesystem::path& snapshot) {
    Variant variant{.label = "safetensors"};
    const auto take = [&](const std::string& path) {
        if (paths.contains(path)) variant.files.push_back(path);
        return paths.contains(path);
    };
    if (!take("config.json")) return std::nullopt;
    for (const char* path :
         {"generation_config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
          "chat_template.jinja", "chat_template.json", "preprocessor_config.json", "processor_config.json",
          "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json",
          "hadamard_packing.json"}) {
        take(path);
    }
    for (const std::string& path : paths) {
        if (path.starts_with("additional_chat_templates/") && path.ends_with(".jinja")) take(path);
        if (is_in_module(path, "config.json") || is_in_module(path, "model.safetensors")) take(path);
    }
    if (!take("tokenizer.json") && !take("tiktoken.model") && !take("tekken.json") &&
        !take("tokenizer.model"))
        take("vocab.txt");
    variant.small_file_count = variant.files.size();
    if (take("model.safetensors")) return variant;
    if (!take(shard_index)) return std::nullopt;
    for (const std::string& shard : shards_in_index(snapshot / variant.files.back())) {
        variant.files.push_back(shard);
    }
    return variant;
}

}  // namespace

std::vector<Variant> find_variants(const std::set<std::string>& paths,
                                   const std::filesystem::path& snapshot) {
    std::vector<Variant> variants = gguf_variants(paths);
    if (auto variant = safetensors_variant(paths, snapshot)) variants.push_back(std::move(*variant));
    if (paths.contains("adapter_config.json") && paths.contains("adapter_model.safetensors")) {
        variants.push_back({.label = "adapter",
                            .files = {"adapter_config.json", "adapter_model.safetensors"},
                            .small_file_count = 1});
    }
    std::ranges::sort(variants, {}, [](const Variant& variant) {
        return std::tuple(is_unreadable(quant_in(variant.entry)), preference(variant.label),
                          std::string_view(variant.label));
    });
    return variants;
}

const Variant* choose_variant(const std::vector<Variant>& variants, const std::string& quant) {
    if (quant.empty()) return variants.empty() ? nullptr : &variants.front();
    for (const std::string& wanted :
         {upper_case(quant), upper_case("UD-" + quant), upper_case(quant + ".gguf")}) {
        for (const Variant& variant : variants) {
            if (upper_case(variant.label) == wanted || upper_case(variant.entry) == wanted) return &variant;
        }
    }
    return upper_case(quant) == "LATEST" ? choose_variant(variants, "") : nullptr;
}

}  // namespace taruca::hub
