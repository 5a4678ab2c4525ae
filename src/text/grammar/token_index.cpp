#include "text/grammar/token_index.h"

#include <algorithm>

#include "base/utf8.h"
#include "text/tokenizer/tokenizer.h"

namespace taruca {
namespace {

using grammar::SymbolSet;

// Masks recurse once for each byte. No real token comes near this, and a longer one is never allowed.
constexpr size_t longest_usable_token = 2048;

void add(std::vector<SymbolSet::Range>& ranges, Token token) {
    const grammar::Symbol symbol = grammar::token_symbol(token);
    if (ranges.empty() || ranges.back().last + 1 != symbol) ranges.push_back({symbol, symbol});
    ranges.back().last = symbol;
}

// Counts `text`, the end of one token, among what lies below `node`.
void describe(TokenIndex::Node& node, std::string_view text) {
    size_t length = 0;
    for (; !text.empty() && length < TokenIndex::irregular; ++length) {
        const auto first = static_cast<uint8_t>(text[0]);
        const Utf8Character character =
            first < 128 ? Utf8Character{first, 1, Utf8Status::valid} : decode_utf8(text);
        if (first == 0 || character.status == Utf8Status::invalid) break;  // a sketch has no bit for NUL
        node.characters.add(character.code);
        text.remove_prefix(character.length);
    }
    node.longest = text.empty() ? std::max<size_t>(node.longest, length) : TokenIndex::irregular;
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer) : size_(tokenizer.size()), text_mask_(size_ / 64 + 1) {
    std::vector<SymbolSet::Range> texts, controls, ends;
    std::vector<std::pair<uint64_t, Token>> order;  // the first eight bytes settle most comparisons
    for (Token token = 0; token < size_; ++token) {
        const std::string_view text = tokenizer.bytes(token);
        bytes_.push_back(text);
        if (tokenizer.ends_generation(token) || (tokenizer.is_control(token) && !text.empty())) {
            add(tokenizer.ends_generation(token) ? ends : controls, token);
            if (!text.empty()) specials_.push_back(token);
        } else if (!text.empty() && text.size() <= longest_usable_token) {
            add(texts, token);
            text_mask_[token / 64] |= uint64_t{1} << token % 64;
            longest_token_ = std::max<size_t>(longest_token_, text.size());
            uint64_t start = 0;
            for (size_t index = 0; index < 8; ++index)
                start = start << 8 | (index < text.size() ? static_cast<uint8_t>(text[index]) : 0);
            order.emplace_back(start, token);
        }
    }
    text_tokens_ = SymbolSet(std::move(texts));
    control_tokens_ = SymbolSet(std::move(controls));
    end_tokens_ = SymbolSet(std::move(ends));
    std::ranges::sort(specials_, {}, [&](Token token) { return std::pair(bytes(token), token); });
    std::ranges::sort(order, [&](const auto& left, const auto& right) {
        return left.first != right.first ? left.first < right.first
                                         : bytes(left.second) < bytes(right.second);
    });
    tokens_.reserve(order.size());
    for (const auto& [start, token] : order) tokens_.push_back(token);
    nodes_.reserve(3 * tokens_.size() + 1);
    nodes_.push_back({.end_token = static_cast<uint32_t>(tokens_.size())});
    grow(0, 0);
}

// Siblings lie side by side, since a mask scans them all and enters few.
void TokenIndex::grow(uint32_t node, size_t depth) {
    const auto first_child = static_cast<uint32_t>(nodes_.size());
    for (uint32_t index = nodes_[node].first_token; index < nodes_[node].end_token; ++index) {
        const std::string_view rest = bytes(tokens_[index]).substr(depth);
        if (rest.empty()) continue;
        const auto byte = static_cast<uint8_t>(rest[0]);
        if (nodes_.size() == first_child || nodes_.back().byte != byte)
            nodes_.push_back({.first_token = index, .byte = byte});
        nodes_.back().end_token = index + 1;
        describe(nodes_.back(), rest);
    }
    const auto end_child = static_cast<uint32_t>(nodes_.size());
    nodes_[node].first_child = first_child;
    nodes_[node].child_count = end_child - first_child;
    for (uint32_t child = first_child; child < end_child; ++child) grow(child, depth + 1);
}

std::optional<Token> TokenIndex::find(std::string_view text) const {
    for (const std::vector<Token>* sorted : {&specials_, &tokens_}) {
        const auto found =
            std::ranges::lower_bound(*sorted, text, {}, [&](Token token) { return bytes(token); });
        if (found != sorted->end() && bytes(*found) == text) return *found;
    }
    return std::nullopt;
}

Token TokenIndex::longest_special(std::string_view text) const {
    Token longest = no_token;
    for (size_t length = 1; length <= text.size(); ++length) {
        const std::string_view start = text.substr(0, length);
        const auto found =
            std::ranges::lower_bound(specials_, start, {}, [&](Token token) { return bytes(token); });
        if (found == specials_.end() || !bytes(*found).starts_with(start)) break;
        if (bytes(*found) == start) longest = *found;
    }
    return longest;
}

std::vector<TokenIndex::Segment> TokenIndex::split(std::string_view text) const {
    std::vector<Segment> segments;
    for (size_t offset = 0; offset < text.size();) {
        const Token token = longest_special(text.substr(offset));
        if (token == no_token) {
            ++offset;
            continue;
        }
        if (offset > 0) segments.push_back({text.substr(0, offset)});
        segments.push_back({text.substr(offset, bytes(token).size()), token});
        text.remove_prefix(offset + bytes(token).size());
        offset = 0;
    }
    if (!text.empty()) segments.push_back({text});
    return segments;
}

}  // namespace taruca
