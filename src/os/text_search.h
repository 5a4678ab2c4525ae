#pragma once

#include <string_view>

namespace taruca {

// As text.find(needle), which is quadratic at worst. This is linear.
size_t find_in_linear_time(std::string_view text, std::string_view needle);

}  // namespace taruca
