#include "formats/gguf/missing_rule.h"

#include <algorithm>
#include <array>
#include <utility>

namespace taruca {
namespace {

// A token that marks a vocabulary, and the rule that it was trained with.
struct VocabularyMark {
    std::string_view token;
    std::string_view rule;
    std::optional<size_t> id;  // if other vocabularies have the token too
};

constexpr std::string_view deepseek_start = "<｜begin▁of▁sentence｜>";
constexpr auto vocabulary_marks = std::to_array<VocabularyMark>({
    {"<|start_header_id|>", "llama-bpe"},
    {"[TOOL_CALLS]", "tekken"},
    {"<|return|>", "gpt-4o"},
    {"<|tool_list_start|>", "lfm2"},
    {"<|endoftext|>", "gpt-2", 50256},
    {"<|endoftext|>", "qwen2", 151643},
    {"<|padding|>", "olmo", 1},
    {"<fim_prefix>", "starcoder", 1},
    {"<repo_name>", "smollm", 3},
    {deepseek_start, "deepseek-coder", 32013},
    {deepseek_start, "deepseek-llm", 100000},
    {deepseek_start, "deepseek-v3", 0},
});

// The start of an architecture's name, and its family's rule. The first match wins.
constexpr auto family_rules = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"qwen35", "qwen35"},
    {"qwen4", "qwen35"},
    {"qwen", "qwen2"},
    {"glm4", "glm4"},
    {"llama4", "llama4"},
    {"gpt2", "gpt-2"},
    {"bloom", "bloom"},
    {"bert", "roberta-bpe"},
});

}  // namespace

// A setting of the wrong type is left for the tokenizer to report.
void name_missing_rule(Settings& settings) {
    constexpr const char* key = "tokenizer.ggml.pre";
    const auto text = [&](std::string_view name) {
        const auto* found = std::get_if<std::string>(settings.find(name));
        return found != nullptr ? std::string_view(*found) : std::string_view();
    };
    const auto* tokens = std::get_if<Settings::Texts>(settings.find("tokenizer.ggml.tokens"));
    if (tokens == nullptr || text("tokenizer.ggml.model") != "gpt2" ||
        (!text(key).empty() && text(key) != "default") || settings.contains("taruca.tokenizer.pre_tokenizer"))
        return;
    for (const auto& [token, rule, id] : vocabulary_marks) {
        const bool has_mark = id ? *id < tokens->size() && (*tokens)[*id] == token
                                 : std::ranges::find(*tokens, token) != tokens->end();
        if (has_mark) return settings.set(key, std::string(rule));
    }
    for (const auto& [family, rule] : family_rules) {
        if (text("general.architecture").starts_with(family)) return settings.set(key, std::string(rule));
    }
}

}  // namespace taruca
