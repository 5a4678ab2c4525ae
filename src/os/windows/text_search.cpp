#include "os/text_search.h"

#include <vector>

namespace taruca {

// Windows has no memmem(). This is Knuth, Morris and Pratt's search.
size_t find_in_linear_time(std::string_view text, std::string_view needle) {
    if (needle.size() <= 16) return text.find(needle);
    std::vector<size_t> borders(
        needle.size());  // for each start of the needle, its longest end that is one too
    const auto extend = [&](size_t matched, char byte) {
        while (matched > 0 && needle[matched] != byte) matched = borders[matched - 1];
        return matched + (needle[matched] == byte ? 1 : 0);
    };
    for (size_t place = 1; place < needle.size(); ++place)
        borders[place] = extend(borders[place - 1], needle[place]);
    for (size_t place = 0, matched = 0; place < text.size(); ++place) {
        matched = extend(matched, text[place]);
        if (matched == needle.size()) return place + 1 - matched;
    }
    return std::string_view::npos;
}

}  // namespace taruca
