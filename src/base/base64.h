#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace taruca {

std::string encode_base64(std::string_view bytes);

// Nothing if `text` holds a character outside the standard alphabet. Padding is optional.
std::optional<std::string> decode_base64(std::string_view text);

}  // namespace taruca
