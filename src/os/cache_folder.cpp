#include "os/cache_folder.h"

#include "os/system.h"

namespace taruca {

std::filesystem::path cache_folder() {
    if (const std::filesystem::path caches = environment_variable("XDG_CACHE_HOME"); !caches.empty())
        return caches / "taruca";
    const std::filesystem::path home = home_folder();
    return home.empty() ? home : home / ".cache" / "taruca";
}

}  // namespace taruca
