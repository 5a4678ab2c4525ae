#pragma once

#include <span>
#include <string>
#include <string_view>

namespace taruca {

// The known word that `typed` is most likely a slip for, or the start of. Empty if none is near.
std::string nearest_word(std::string_view typed, std::span<const std::string> known);

// "did you mean WORD?", or else `advice`.
std::string suggestion(std::string_view typed, std::span<const std::string> known, std::string_view advice);

}  // namespace taruca
