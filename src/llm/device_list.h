#pragma once

#include <string>

namespace taruca {

// A line for each device, under the name that --device takes, and the reason where a kind has none.
std::string describe_devices();

}  // namespace taruca
