#include "text/tokenizer/character_map.h"

#include <utf8proc.h>

#include <cstring>

#include "base/error.h"
#include "base/utf8.h"

namespace taruca {
namespace {

constexpr const char* map_key = "tokenizer.ggml.precompiled_charsmap";
constexpr size_t max_replacement_bytes = 64;  // NFKC's longest has 33

// Hugging Face's tokenizers replace a grapheme of up to this size as a whole, and a longer one by character.
constexpr size_t max_whole_grapheme_bytes = 5;

// One entry of a double-array trie, as the darts-clone library lays it out.
struct Node {
    uint32_t bits;

    uint32_t label() const { return bits & 0x800000FF; }  // the top bit marks a value, which no byte matches
    bool has_value() const { return (bits & 0x100) != 0; }
    uint32_t offset() const { return bits >> 10 << ((bits & 0x200) != 0 ? 8 : 0); }  // XORed with its index
    uint32_t value() const { return bits & 0x7FFFFFFF; }
};

size_t grapheme_length(std::string_view text) {
    Utf8Character last = decode_utf8(text);
    size_t length = last.length;
    for (int32_t state = 0; length < text.size() && last.status == Utf8Status::valid; length += last.length) {
        const Utf8Character next = decode_utf8(text.substr(length));
        if (next.status != Utf8Status::valid ||
            utf8proc_grapheme_break_stateful(last.code, next.code, &state))
            break;
        last = next;
    }
    return length;
}

}  // namespace

CharacterMap::CharacterMap(const Settings& settings) {
    if (!settings.contains(map_key) || settings.integers(map_key).empty()) return;
    const std::string bytes(settings.integers(map_key).begin(), settings.integers(map_key).end());
    uint32_t trie_bytes = 0;
    if (bytes.size() >= sizeof trie_bytes) std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
    if (trie_bytes == 0 || trie_bytes % sizeof(Node) != 0 || trie_bytes > bytes.size() - sizeof trie_bytes)
        fail("{} is damaged: it has {} bytes, and claims {} for its trie", map_key, bytes.size(), trie_bytes);
    nodes_.resize(trie_bytes / sizeof(Node));
    std::memcpy(nodes_.data(), bytes.data() + sizeof trie_bytes, trie_bytes);
    replacements_ = bytes.substr(sizeof trie_bytes + trie_bytes);
}

std::optional<std::string_view> CharacterMap::replacement(std::string_view text) const {
    size_t index = Node{nodes_.front()}.offset();
    for (const uint8_t byte : text) {
        index ^= byte;
        if (byte == 0 || index >= nodes_.size() || Node{nodes_[index]}.label() != byte) break;
        const Node node{nodes_[index]};
        index ^= node.offset();
        if (!node.has_value()) continue;
        const size_t start = index < nodes_.size() ? Node{nodes_[index]}.value() : replacements_.size();
        const size_t end = replacements_.find('\0', start);
        if (end == std::string::npos || end - start > max_replacement_bytes)
            fail("{} is damaged: a replacement is missing, or has over {} bytes", map_key,
                 max_replacement_bytes);
        return std::string_view(replacements_).substr(start, end - start);
    }
    return std::nullopt;
}

std::string CharacterMap::rewrite(std::string_view text) const {
    if (nodes_.empty()) return std::string(text);
    std::string result;
    while (!text.empty()) {
        std::string_view grapheme = text.substr(0, grapheme_length(text));
        text.remove_prefix(grapheme.size());
        if (const auto whole =
                grapheme.size() <= max_whole_grapheme_bytes ? replacement(grapheme) : std::nullopt) {
            result += *whole;
            continue;
        }
        while (!grapheme.empty()) {
            const std::string_view character = grapheme.substr(0, decode_utf8(grapheme).length);
            result += replacement(character).value_or(character);
            grapheme.remove_prefix(character.size());
        }
    }
    return result;
}

}  // namespace taruca
