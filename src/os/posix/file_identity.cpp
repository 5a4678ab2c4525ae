#include "os/file_identity.h"

#include <sys/stat.h>

#include "os/system.h"

namespace taruca {

FileIdentity identity_of(const std::filesystem::path& file) {
    struct stat status{};
    if (stat(file.c_str(), &status) != 0) fail_to("read", file);
    return {static_cast<uint64_t>(status.st_size), static_cast<uint64_t>(status.st_dev), status.st_ino};
}

}  // namespace taruca
