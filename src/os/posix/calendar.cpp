#include "os/calendar.h"

#if __has_include(<xlocale.h>)
#include <xlocale.h>
#endif

#include <clocale>
#include <memory>

namespace taruca {

std::string format_local_time(const std::string& pattern, std::time_t time) {
    std::tm local{};
    localtime_r(&time, &local);
    const std::unique_ptr<std::remove_pointer_t<locale_t>, decltype(&freelocale)> english(
        newlocale(LC_ALL_MASK, "C", nullptr), freelocale);
    std::string text(16 * pattern.size() + 256, 0);
    text.resize(strftime_l(text.data(), text.size(), pattern.c_str(), &local, english.get()));
    return text;
}

}  // namespace taruca
