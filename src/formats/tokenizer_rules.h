#pragma once

#include <span>
#include <string_view>

#include "formats/settings.h"

namespace taruca {

// The values of tokenizer.ggml.token_type.
enum class TokenType : uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

// In place of a tokenizer, why it could not be read.
constexpr const char* tokenizer_error_key = "taruca.tokenizer.error";

// A setting such as tokenizer.ggml.bos_token_id, unless it is absent or says that there is no such token.
std::optional<int64_t> stated_token_id(const Settings& settings, std::string_view key);

// The byte that a token such as <0x0A> stands for.
std::optional<uint8_t> byte_of_token(std::string_view token);

// What a name in tokenizer.ggml.pre stands for. docs/internals/text.md describes the steps.
struct TokenizerRule {
    std::string_view names;  // separated by spaces
    Settings::Texts normalizer;
    Settings::Texts pre_tokenizer;
    bool ignore_merges = false;     // a piece that is a whole token is not merged
    bool adds_bos = ignore_merges;  // unless the file says
};

std::span<const TokenizerRule> tokenizer_rules();
const TokenizerRule* find_tokenizer_rule(std::string_view name);  // null if unknown

// Steps that tokenizer.json names without spelling them out.
constexpr const char* gpt2_split_step =
    R"(isolate 's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

constexpr std::string_view space_mark = "▁";  // SentencePiece's spelling of a space

}  // namespace taruca
