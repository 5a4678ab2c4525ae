#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace taruca {

// The address of `symbol` in `library`, which stays loaded. A name with no folder is looked for where the
// system keeps libraries. Throws if either is absent, or the library needs another that is.
void* library_symbol(const std::filesystem::path& library, const char* symbol);

// "libNAME.so", or "NAME.dll".
std::string module_file_name(std::string_view name);

// The running program.
std::filesystem::path program_path();

// The shared library that holds this code. Empty if the program does.
std::filesystem::path library_path();

}  // namespace taruca
