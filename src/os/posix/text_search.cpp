#include "os/text_search.h"

#include <cstring>

namespace taruca {

size_t find_in_linear_time(std::string_view text, std::string_view needle) {
    if (needle.empty()) return 0;
    const void* match = memmem(text.data(), text.size(), needle.data(), needle.size());
    return match == nullptr ? std::string_view::npos : static_cast<const char*>(match) - text.data();
}

}  // namespace taruca
