#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/settings.h"

namespace taruca {

// SentencePiece's normalization, "precompiled_charsmap": a trie from characters to what replaces them.
// It is close to NFKC, but also drops control characters and makes every kind of space a plain one.
class CharacterMap {
public:
    explicit CharacterMap(const Settings& settings);  // changes nothing if the model has no map

    std::string rewrite(std::string_view text) const;  // invalid bytes pass through

private:
    std::optional<std::string_view> replacement(std::string_view text) const;  // of its shortest start

    std::vector<uint32_t> nodes_;
    std::string replacements_;  // each ends with NUL
};

}  // namespace taruca
