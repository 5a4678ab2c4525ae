#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace taruca {

// `text` with control characters and invalid UTF-8 as \x escapes, so that it cannot steer a terminal
// or start a new line in a log.
std::string printable(std::string_view text);

// Writes one printable line to standard error.
void log_line(std::string_view prefix, std::string_view text);

template <class... Arguments>
void log_info(fmt::format_string<Arguments...> format, const Arguments&... arguments) {
    log_line("", fmt::vformat(format, fmt::make_format_args(arguments...)));
}

template <class... Arguments>
void log_warning(fmt::format_string<Arguments...> format, const Arguments&... arguments) {
    log_line("warning: ", fmt::vformat(format, fmt::make_format_args(arguments...)));
}

}  // namespace taruca
