#include "os/calendar.h"

#include <fmt/chrono.h>

#include <algorithm>

namespace taruca {

// msvcrt.dll knows only C89's conversions, and not %-d, which drops the padding. fmt knows the rest.
std::string format_local_time(const std::string& pattern, std::time_t time) {
    std::tm local{};
    localtime_s(&local, &time);
    const std::string_view known = "aAbBcCdDeFgGhHIjmMnprRStTuUVwWxXyYzZ%";
    std::string text;
    for (size_t place = 0; place < pattern.size(); ++place) {
        const bool bare = pattern[place + 1] == '-';
        const char conversion = pattern[place + (bare ? 2 : 1)];
        if (pattern[place] != '%' || known.find(conversion) == std::string_view::npos) {
            text += pattern[place];
            continue;
        }
        const std::string field = fmt::format(fmt::runtime(std::string("{:%") + conversion + "}"), local);
        text += field.substr(
            bare && !field.empty() ? std::min(field.find_first_not_of("0 "), field.size() - 1) : 0);
        place += bare ? 2 : 1;
    }
    return text;
}

}  // namespace taruca
