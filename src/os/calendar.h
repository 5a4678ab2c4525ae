#pragma once

#include <ctime>
#include <string>

namespace taruca {

// strftime() in the local time zone, with POSIX's conversions, and in English whatever the user's locale.
std::string format_local_time(const std::string& pattern, std::time_t time);

}  // namespace taruca
