#pragma once

#include <string>
#include <string_view>

namespace taruca::grammar {

// An anchored pattern for a value of JSON Schema's `format`, or nothing if the format is not known.
// All that it matches is valid, though it may leave out forms that are rarely seen.
std::string format_pattern(std::string_view format);

}  // namespace taruca::grammar
