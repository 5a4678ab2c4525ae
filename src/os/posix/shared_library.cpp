#include "os/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace taruca {

void* library_symbol(const std::filesystem::path& library, const char* symbol) {
    void* handle = dlopen(library.c_str(), RTLD_NOW);
    void* address = handle != nullptr ? dlsym(handle, symbol) : nullptr;
    if (address != nullptr) return address;
    fail(ErrorKind::unsupported, "cannot load {}: {}", library.filename().string(), dlerror());
}

std::string module_file_name(std::string_view name) {
    return fmt::format("lib{}.so", name);
}

}  // namespace taruca
