#include "text/tokenizer/merger.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/error.h"
#include "base/utf8.h"

namespace taruca {

Merger::Merger(const Settings& settings, const Vocabulary& vocabulary, Options options)
    : vocabulary_(vocabulary), options_(options) {
    byte_tokens_.fill(no_token);
    for (Token token = 0; token < vocabulary.size(); ++token) {
        if (vocabulary.type(token) == TokenType::byte)
            byte_tokens_[*byte_of_token(vocabulary.spelling(token))] = token;
    }
    if (options.by_score) {
        read_scores(settings);
    } else {
        read_merges(settings.texts("tokenizer.ggml.merges"));
    }
}

void Merger::read_merges(const Settings::Texts& merges) {
    merges_.resize(std::bit_ceil(merges.size() * 3 / 2 + 2));
    std::string joined;
    for (uint32_t rank = 0; rank < merges.size(); ++rank) {
        const std::string_view text = merges[rank];
        const size_t space = text.find(' ', 1);
        if (space == std::string_view::npos)
            fail("the tokenizer's merge {} is '{}', but must be two tokens with a space between", rank, text);
        const Merge merge{vocabulary_.find(text.substr(0, space)), vocabulary_.find(text.substr(space + 1)),
                          rank, vocabulary_.find(joined.assign(text).erase(space, 1))};
        if (merge.left == no_token || merge.right == no_token || merge.result == no_token) {
            if (options_.strict)
                fail("the tokenizer's merge {} is '{}', but the vocabulary lacks a half or the whole", rank,
                     text);
        } else if (vocabulary_.type(merge.result) != TokenType::control) {
            merges_[slot_of(merge.left, merge.right)] = merge;
        }
    }
}

void Merger::read_scores(const Settings& settings) {
    ranks_.resize(vocabulary_.size());
    if (!settings.contains("tokenizer.ggml.scores")) return;
    const Settings::Numbers& scores = settings.numbers("tokenizer.ggml.scores");
    if (scores.size() != ranks_.size())
        fail("tokenizer.ggml.scores has {} entries, but there are {} tokens", scores.size(), ranks_.size());
    for (size_t token = 0; token < scores.size(); ++token) {
        // Integers that rise as the floats fall. Adding zero makes -0 equal to 0.
        const auto bits = std::bit_cast<uint32_t>(static_cast<float>(scores[token]) + 0.0F);
        ranks_[token] = bits >> 31 != 0 ? bits : 0x7FFFFFFF - bits;
    }
}

size_t Merger::slot_of(Token left, Token right) const {
    const size_t mask = merges_.size() - 1;
    const uint64_t pair = uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
    size_t slot = pair * 0x9E3779B97F4A7C15 >> std::countl_zero(uint64_t{mask});
    while (merges_[slot].left != no_token && (merges_[slot].left != left || merges_[slot].right != right))
        slot = (slot + 1) & mask;
    return slot;
}

Token Merger::find_plain(std::string_view spelling) const {
    const Token token = vocabulary_.find(spelling);
    if (token == no_token) return no_token;
    const TokenType type = vocabulary_.type(token);
    return type == TokenType::normal || type == TokenType::user_defined ? token : no_token;
}

// Gives `add` the tokens for a character that has none of its own.
template <class Function>
void Merger::fall_back(std::string_view character, Token previous, const Function& add) const {
    if (std::ranges::none_of(character, [&](uint8_t byte) { return byte_tokens_[byte] == no_token; })) {
        for (const uint8_t byte : character) add(byte_tokens_[byte]);
    } else if (options_.fallback != no_token && !(options_.fuse_fallback && previous == options_.fallback)) {
        add(options_.fallback);
    }
}

void Merger::encode(std::string_view piece, Scratch& scratch, std::vector<Token>& tokens) const {
    if (options_.ignore_merges) {
        const Token whole = vocabulary_.find(piece);
        if (whole != no_token && vocabulary_.type(whole) == TokenType::normal) return tokens.push_back(whole);
    }
    std::vector<Symbol>& symbols = scratch.symbols_;
    symbols.clear();
    uint32_t begin = 0;
    const auto add_symbol = [&](Token token) {
        const auto index = static_cast<int32_t>(symbols.size());
        symbols.push_back({token, begin, index - 1, index + 1});
    };
    if (piece.size() >= std::numeric_limits<int32_t>::max())
        fail("the text has a word of {} bytes, but the limit is 2 GiB", piece.size());
    while (begin < piece.size()) {
        const std::string_view character = piece.substr(begin, decode_utf8(piece.substr(begin)).length);
        // Without byte tokens, a control token of one character is the only way to write that character.
        const Token token = byte_tokens_[0] != no_token ? find_plain(character) : vocabulary_.find(character);
        // SentencePiece falls back to bytes after merging, and tokenizer.json before.
        if (token != no_token || options_.by_score) {
            add_symbol(token);
        } else {
            fall_back(character, symbols.empty() ? no_token : symbols.back().token, add_symbol);
        }
        begin += character.size();
    }
    const auto end = static_cast<int32_t>(symbols.size());
    add_symbol(no_token);  // marks the end

    merge(piece, scratch);
    for (int32_t index = 0; index != end; index = symbols[index].next) {
        const Symbol& symbol = symbols[index];
        if (symbol.token != no_token) {
            tokens.push_back(symbol.token);
            continue;
        }
        fall_back(piece.substr(symbol.begin, symbols[symbol.next].begin - symbol.begin),
                  index == 0 || tokens.empty() ? no_token : tokens.back(),
                  [&](Token token) { tokens.push_back(token); });
    }
}

void Merger::merge(std::string_view piece, Scratch& scratch) const {
    std::vector<Symbol>& symbols = scratch.symbols_;
    std::vector<Candidate>& heap = scratch.heap_;
    const auto end = static_cast<int32_t>(symbols.size()) - 1;
    const auto merges_later = [](const Candidate& one, const Candidate& other) {
        return one.rank != other.rank ? one.rank > other.rank : one.left > other.left;
    };
    const auto consider = [&](int32_t left) {
        if (left < 0 || symbols[left].next == end) return;
        const Symbol& first = symbols[left];
        const Symbol& second = symbols[first.next];
        if (options_.by_score) {
            const Token result =
                find_plain(piece.substr(first.begin, symbols[second.next].begin - first.begin));
            if (result == no_token) return;
            heap.push_back({ranks_[result], left, second.next, result});
        } else {
            const Merge& merge = merges_[slot_of(first.token, second.token)];
            if (merge.left == no_token) return;
            heap.push_back({merge.rank, left, second.next, merge.result});
        }
        std::push_heap(heap.begin(), heap.end(), merges_later);
    };

    for (int32_t left = 0; left < end; ++left) consider(left);
    while (!heap.empty()) {
        std::pop_heap(heap.begin(), heap.end(), merges_later);
        const Candidate best = heap.back();
        heap.pop_back();
        Symbol& left = symbols[best.left];
        if (left.next < 0 || symbols[left.next].next != best.after) continue;
        symbols[left.next].next = -1;
        left.token = best.result;
        left.next = best.after;
        symbols[best.after].previous = best.left;
        consider(left.previous);
        consider(best.left);
    }
}

}  // namespace taruca
