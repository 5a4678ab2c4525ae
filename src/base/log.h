#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

namespace taruca {

// `text` with control characters and invalid UTF-8 as \x escapes, so that it cannot steer a terminal
// or start a new line in a log.
std::string printable(std::string_view text);

// Writes one printable line to standard error.
void log_line(std::string_view prefix, std::string_view text);

template <class... Arguments>
void log_info(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    log_line("", fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <class... Arguments>
void log_warning(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    log_line("warning: ", fmt::format(format, std::forward<Arguments>(arguments)...));
}

}  // namespace taruca
