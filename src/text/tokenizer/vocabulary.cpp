#include "text/tokenizer/vocabulary.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "base/error.h"
#include "formats/hf/byte_spelling.h"
#include "text/tokenizer/unicode.h"

namespace taruca {
namespace {

constexpr size_t max_tokens = 1 << 24;

// Files state one EOS, but chat models stop at these too.
constexpr auto end_spellings = std::to_array<std::string_view>(
    {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<|return|>",
     "<|call|>", "<|calls|>", "<|flush|>", "<|EOT|>", "<｜end▁of▁sentence｜>", "<end_of_turn>",
     "<end_of_utterance>", "<turn|>", "<|tool_response>", "<|eot|>", "<|eom|>", "<|observation|>"});

// These end generation only as control tokens: Qwen and Gemma have </s> as a plain HTML tag.
constexpr auto ambiguous_end_spellings =
    std::to_array<std::string_view>({"</s>", "<eos>", "[EOS]", "<EOT>", "▁<EOT>"});

constexpr auto turn_spellings =
    std::to_array<std::string_view>({"<start_of_turn>", "<|turn>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]",
                                     "[/SYSTEM_PROMPT]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]"});

constexpr std::hash<std::string_view> hash_of;

// Such as <|im_start|> and <｜User｜>.
bool looks_like_marker(std::string_view spelling) {
    for (const auto& [open, close] :
         {std::pair<std::string_view, std::string_view>{"<|", "|>"}, {"<｜", "｜>"}}) {
        if (!spelling.starts_with(open) || !spelling.ends_with(close)) continue;
        return std::ranges::any_of(spelling,
                                   [](char letter) { return (letter | 32) >= 'a' && (letter | 32) <= 'z'; });
    }
    return false;
}

bool is_bracketed(std::string_view spelling) {
    return (spelling.starts_with('<') && spelling.ends_with('>')) ||
           (spelling.starts_with('[') && spelling.ends_with(']'));
}

std::string bytes_of(std::string_view spelling, TokenType type, bool byte_level) {
    if (type == TokenType::unused) return {};
    if (type == TokenType::control) return std::string(spelling);
    if (type == TokenType::byte) return {static_cast<char>(*byte_of_token(spelling))};
    if (!byte_level) return replace_all(spelling, space_mark, " ");
    return type == TokenType::normal ? unspell_bytes(spelling) : std::string(spelling);
}

}  // namespace

void PackedTexts::push_back(std::string_view text) {
    bytes_ += text;
    if (bytes_.size() > std::numeric_limits<uint32_t>::max())
        fail("the vocabulary holds more than 4 GiB of text");
    offsets_.push_back(bytes_.size());
}

Vocabulary::Vocabulary(const Settings& settings, bool byte_level) {
    const Settings::Texts& tokens = settings.texts("tokenizer.ggml.tokens");
    if (tokens.empty() || tokens.size() > max_tokens)
        fail("tokenizer.ggml.tokens holds {} tokens, but must hold from 1 to {}", tokens.size(), max_tokens);
    types_.resize(tokens.size(), TokenType::normal);
    for (const std::string& token : tokens) spellings_.push_back(token);
    read_types(settings);

    slots_.resize(std::bit_ceil(tokens.size() * 3 / 2 + 1));
    for (Token token = 0; token < size(); ++token) {
        const size_t hash = hash_of(tokens[token]);
        slots_[slot_of(tokens[token], hash)] = {token, static_cast<uint32_t>(hash >> 32)};
    }

    bos_ = read_id(settings, "tokenizer.ggml.bos_token_id");
    eos_ = read_id(settings, "tokenizer.ggml.eos_token_id");
    // The oldest SentencePiece files leave these out.
    if (!byte_level && !settings.contains("taruca.tokenizer.pre_tokenizer")) {
        if (!bos_ && find("<s>") != no_token) bos_ = find("<s>");
        if (!eos_ && find("</s>") != no_token) eos_ = find("</s>");
    }
    find_end_tokens(settings);
    correct_types();
    for (Token token = 0; token < size(); ++token)
        bytes_.push_back(bytes_of(tokens[token], type(token), byte_level));
}

size_t Vocabulary::slot_of(std::string_view spelling, size_t hash) const {
    for (size_t index = hash;; ++index) {
        index &= slots_.size() - 1;
        const Slot slot = slots_[index];
        if (slot.token == no_token || (slot.tag == hash >> 32 && spellings_[slot.token] == spelling))
            return index;
    }
}

Token Vocabulary::find(std::string_view spelling) const {
    return slots_[slot_of(spelling, hash_of(spelling))].token;
}

std::vector<Token> Vocabulary::find_all(std::span<const std::string_view> spellings) const {
    const size_t mask = slots_.size() - 1;
    std::vector<size_t> hashes(spellings.size());
    for (size_t index = 0; index < spellings.size(); ++index) {
        hashes[index] = hash_of(spellings[index]);
        __builtin_prefetch(&slots_[hashes[index] & mask]);
    }
    for (const size_t hash : hashes)
        __builtin_prefetch(spellings_[std::max(slots_[hash & mask].token, 0)].data());
    std::vector<Token> tokens(spellings.size());
    for (size_t index = 0; index < spellings.size(); ++index)
        tokens[index] = slots_[slot_of(spellings[index], hashes[index])].token;
    return tokens;
}

Token Vocabulary::checked_id(int64_t id, std::string_view key) const {
    if (!contains(id))
        fail("the model's setting {} holds {}, but the vocabulary has {} tokens", key, id, size());
    return static_cast<Token>(id);
}

std::optional<Token> Vocabulary::read_id(const Settings& settings, std::string_view key) const {
    const std::optional<int64_t> id = stated_token_id(settings, key);
    if (!id) return {};
    return checked_id(*id, key);
}

std::vector<Token> Vocabulary::read_ids(const Settings& settings, std::string_view key) const {
    std::vector<Token> ids;
    if (!settings.contains(key)) return ids;
    for (const int64_t id : settings.integers(key)) ids.push_back(checked_id(id, key));
    return ids;
}

void Vocabulary::read_types(const Settings& settings) {
    if (!settings.contains("tokenizer.ggml.token_type")) return;
    const Settings::Integers& types = settings.integers("tokenizer.ggml.token_type");
    if (types.size() != types_.size())
        fail("tokenizer.ggml.token_type has {} entries, but there are {} tokens", types.size(), size());
    for (Token token = 0; token < size(); ++token) {
        if (types[token] < 0 || types[token] > static_cast<int64_t>(TokenType::byte))
            fail("tokenizer.ggml.token_type gives token {} the type {}, but types run from 1 to 6", token,
                 types[token]);
        TokenType type = types[token] == 0 ? TokenType::normal : static_cast<TokenType>(types[token]);
        if (type == TokenType::unknown) type = TokenType::control;
        if (type == TokenType::byte && !byte_of_token(spelling(token)))
            fail("token {} is a byte, but is spelled '{}' and not like <0x0A>", token, spelling(token));
        types_[token] = type;
    }
}

void Vocabulary::find_end_tokens(const Settings& settings) {
    ends_.resize(size());
    for (const std::string_view spelling : end_spellings) {
        if (const Token token = find(spelling); token != no_token) ends_[token] = true;
    }
    for (const std::string_view spelling : ambiguous_end_spellings) {
        const Token token = find(spelling);
        if (token != no_token && type(token) == TokenType::control) ends_[token] = true;
    }
    // In gpt-oss and its kin, <|end|> closes one part of a reply and more follows.
    const Token end = find("<|end|>");
    if (end != no_token && (find("<|return|>") != no_token || find("<|flush|>") != no_token))
        ends_[end] = false;
    // So does <|eom|> in Muse, whose messages have a header, but not in Llama 4.
    const Token message_end = find("<|eom|>");
    if (message_end != no_token && find("<|start|>") != no_token && find("<|message|>") != no_token)
        ends_[message_end] = false;
    // GLM and Flint end a reply by opening the next turn.
    if (const Token user = find("<|user|>"); user != no_token && find("<|observation|>") != no_token)
        ends_[user] = true;

    for (const std::optional<Token> token : {eos_, read_id(settings, "tokenizer.ggml.eot_token_id"),
                                             read_id(settings, "tokenizer.ggml.eom_token_id")}) {
        if (token) ends_[*token] = true;
    }
    for (const Token token : read_ids(settings, "taruca.tokenizer.end_ids")) ends_[token] = true;
}

// A message could forge a turn with any marker that the file fails to call a control token.
void Vocabulary::correct_types() {
    for (Token token = 0; token < size(); ++token) {
        // Plain text, such as a newline, stays text even where it ends generation.
        const bool may_be_control = type(token) == TokenType::user_defined || is_bracketed(spelling(token));
        if (!may_be_control || type(token) == TokenType::byte) continue;
        if (ends_[token] || token == bos_ || looks_like_marker(spelling(token)) ||
            std::ranges::count(turn_spellings, spelling(token)) > 0)
            types_[token] = TokenType::control;
    }
}

}  // namespace taruca
