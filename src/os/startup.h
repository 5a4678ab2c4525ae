#pragma once

#include <span>

namespace taruca {

// Runs a program's `body` with its arguments in UTF-8, and standard streams that pass bytes unchanged.
int run_main(int count, char** arguments, int (*body)(std::span<char*> arguments));

}  // namespace taruca
