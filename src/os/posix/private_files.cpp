#include "os/private_files.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "os/system.h"

namespace taruca {

void write_privately(const std::filesystem::path& path,
                     std::initializer_list<std::span<const std::byte>> parts) {
    std::string temporary = path.string() + ".XXXXXX";
    const int descriptor = mkstemp(temporary.data());
    if (descriptor < 0) fail_to("write", path);
    bool written = true;
    for (std::span<const std::byte> bytes : parts) {
        while (written && !bytes.empty()) {
            const ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
            written = count >= 0 || errno == EINTR;
            bytes = bytes.subspan(std::max<ssize_t>(count, 0));
        }
    }
    if (close(descriptor) == 0 && written && std::rename(temporary.c_str(), path.c_str()) == 0) return;
    const int cause = errno;
    unlink(temporary.c_str());
    errno = cause;
    fail_to("write", path);
}

void make_private_folder(const std::filesystem::path& folder) {
    std::error_code error;
    if (std::filesystem::create_directories(folder, error))
        std::filesystem::permissions(folder, std::filesystem::perms::owner_all, error);
    if (error) fail("cannot make the folder {}: {}", folder.string(), error.message());
    if (access(folder.c_str(), R_OK | W_OK | X_OK) != 0) fail_to("use the folder", folder);
}

}  // namespace taruca
