#include "runtime/modules.h"

#include <filesystem>

#include "base/error.h"
#include "os/shared_library.h"
#include "os/system.h"

namespace taruca {

bool in_library() {
    return !library_path().empty();
}

void* module_symbol(std::string_view name, const char* symbol) {
    const std::string file = module_file_name(fmt::format("taruca-{}", name));
    const std::filesystem::path home =
        std::filesystem::weakly_canonical(in_library() ? library_path() : program_path()).parent_path();
    for (const std::filesystem::path& folder : {home, home / "taruca", home / TARUCA_MODULES_FROM_PROGRAM}) {
        if (present(folder / file)) return library_symbol(folder / file, symbol);
    }
    fail(ErrorKind::unsupported, "this build of Taruca has no {} module ({} is not in {})", name, file,
         home.string());
}

}  // namespace taruca
