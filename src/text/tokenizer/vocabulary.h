#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "formats/settings.h"
#include "formats/tokenizer_rules.h"

namespace taruca {

constexpr Token no_token = -1;

// Many short strings in one allocation.
class PackedTexts {
public:
    void push_back(std::string_view text);
    std::string_view operator[](size_t index) const {
        return {bytes_.data() + offsets_[index], offsets_[index + 1] - offsets_[index]};
    }

private:
    std::string bytes_;
    std::vector<uint32_t> offsets_ = {0};
};

// What each token is: its spelling in the model's file, the bytes that it stands for, and its role.
class Vocabulary {
public:
    Vocabulary(const Settings& settings, bool byte_level);

    int32_t size() const { return static_cast<int32_t>(types_.size()); }
    bool contains(int64_t token) const { return token >= 0 && token < size(); }

    // `token` must be in the vocabulary.
    std::string_view spelling(Token token) const { return spellings_[token]; }
    std::string_view bytes(Token token) const { return bytes_[token]; }
    TokenType type(Token token) const { return types_[token]; }  // never `unknown`, which counts as control
    bool ends_generation(Token token) const { return ends_[token]; }

    Token find(std::string_view spelling) const;  // or no_token

    // As find() for each, but their cache misses overlap.
    std::vector<Token> find_all(std::span<const std::string_view> spellings) const;

    // A setting that holds one id or a list of them, checked. Absent gives none.
    std::optional<Token> read_id(const Settings& settings, std::string_view key) const;
    std::vector<Token> read_ids(const Settings& settings, std::string_view key) const;

    std::optional<Token> bos() const { return bos_; }
    std::optional<Token> eos() const { return eos_; }

private:
    size_t slot_of(std::string_view spelling, size_t hash) const;
    Token checked_id(int64_t id, std::string_view key) const;
    void read_types(const Settings& settings);
    void find_end_tokens(const Settings& settings);
    void correct_types();

    struct Slot {
        Token token = no_token;
        uint32_t tag = 0;  // the hash's high half, which spares most comparisons
    };

    PackedTexts spellings_;
    PackedTexts bytes_;
    std::vector<TokenType> types_;
    std::vector<bool> ends_;
    std::vector<Slot> slots_;  // a hash table of spellings, with open addressing
    std::optional<Token> bos_;
    std::optional<Token> eos_;
};

}  // namespace taruca
