#include "os/system.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace taruca {

bool present(const std::filesystem::path& path) {
    std::error_code error;
    return std::filesystem::exists(path, error);
}

std::filesystem::path folder_of(const std::filesystem::path& file) {
    return file.has_parent_path() ? file.parent_path() : ".";
}

void fail_to(std::string_view verb, const std::filesystem::path& path) {
    const int code = errno;
    constexpr int wrong_paths[] = {ENOENT, ENOTDIR, EISDIR,       EACCES, EPERM,
                                   EROFS,  ELOOP,   ENAMETOOLONG, EEXIST};
    const ErrorKind kind = std::ranges::count(wrong_paths, code) > 0 ? ErrorKind::input : ErrorKind::internal;
    fail(kind, "cannot {} {}: {}", verb, path.string(), std::generic_category().message(code));
}

}  // namespace taruca
