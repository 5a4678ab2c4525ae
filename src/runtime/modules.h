#pragma once

#include <string_view>

namespace taruca {

// A symbol of libtaruca-NAME.so, which lies beside the program or the library, or in the installed
// LIBDIR/taruca. The module stays loaded. Throws if it is absent, or needs a library that is.
void* module_symbol(std::string_view name, const char* symbol);

// Whether this code runs in libtaruca.so, and not in the program.
bool in_library();

}  // namespace taruca
