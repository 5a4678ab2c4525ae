#pragma once

#include <string_view>

namespace taruca {

// Such as "german" for Whisper's "de". A code that is unknown is its own name.
std::string_view language_name(std::string_view code);

}  // namespace taruca
