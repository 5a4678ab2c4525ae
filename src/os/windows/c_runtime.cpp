// std::filesystem stands on a few functions that mingw-w64's C runtime does badly. cmake/windows.cmake has
// the linker put these in their place.

#include <dirent.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>
#include <cwchar>

#include "base/utf8.h"
#include "os/windows/win32.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names

// So a path is made from UTF-8, for which msvcrt.dll has no locale. A call gives one unit, and must use up a
// byte, so the second half of a surrogate pair waits in `state` for its character's last byte.
extern "C" size_t __wrap_mbrtowc(wchar_t* unit, const char* bytes, size_t count, std::mbstate_t* state) {
    wchar_t waiting = 0;
    std::memcpy(&waiting, state, sizeof waiting);
    *state = {};
    if (waiting != 0) {
        *unit = waiting;
        return 1;
    }
    const taruca::Utf8Character character = taruca::decode_utf8({bytes, count});
    if (character.code < 0x10000) {
        *unit = static_cast<wchar_t>(character.code);
        return character.length;
    }
    *unit = static_cast<wchar_t>(0xD800 | (character.code - 0x10000) >> 10);
    waiting = static_cast<wchar_t>(0xDC00 | (character.code & 0x3FF));
    std::memcpy(state, &waiting, sizeof waiting);
    return character.length - 1;
}

namespace taruca {
namespace {

// The runtime's gives a symbolic link the size 0, takes ? and * for wildcards, and shifts times in summer.
int status_of_path(const wchar_t* path, struct _stat64* status) {
    const Descriptor file =
        win32::open(path, FILE_READ_ATTRIBUTES, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    if (!file.is_open()) return -1;
    const HANDLE handle = win32::handle_of(file);
    *status = {.st_mode = _S_IFCHR | 0666, .st_nlink = 1};
    if (GetFileType(handle) != FILE_TYPE_DISK) return 0;
    BY_HANDLE_FILE_INFORMATION found;
    if (!win32::succeeded(GetFileInformationByHandle(handle, &found))) return -1;
    const auto has = [&](DWORD attribute) { return (found.dwFileAttributes & attribute) != 0; };
    status->st_mode = has(FILE_ATTRIBUTE_DIRECTORY) ? _S_IFDIR | 0777
                                                    : _S_IFREG | (has(FILE_ATTRIBUTE_READONLY) ? 0444 : 0666);
    status->st_dev = found.dwVolumeSerialNumber;
    status->st_size = int64_t{found.nFileSizeHigh} << 32 | found.nFileSizeLow;
    status->st_mtime = win32::unix_nanoseconds(found.ftLastWriteTime) / 1'000'000'000;
    return 0;
}

// The runtime's lists the working folder when it is given a path of over 260 characters.
struct FolderListing {
    HANDLE search;
    WIN32_FIND_DATAW found;
    bool has_found;
    _wdirent entry;
};

}  // namespace
}  // namespace taruca

extern "C" taruca::FolderListing* __wrap__wopendir(const wchar_t* path) {
    struct _stat64 status;
    if (taruca::status_of_path(path, &status) != 0) return nullptr;
    errno = ENOTDIR;
    if ((status.st_mode & _S_IFDIR) == 0) return nullptr;
    auto listing = std::make_unique<taruca::FolderListing>();
    listing->search = FindFirstFileW((std::filesystem::path(path) / L"*").c_str(), &listing->found);
    listing->has_found = listing->search != INVALID_HANDLE_VALUE;
    // An empty drive has not even "." to find.
    const bool is_open =
        taruca::win32::succeeded(listing->has_found || GetLastError() == ERROR_FILE_NOT_FOUND);
    return is_open ? listing.release() : nullptr;
}

extern "C" _wdirent* __wrap__wreaddir(taruca::FolderListing* listing) {
    if (!listing->has_found) return nullptr;
    static_assert(sizeof listing->entry.d_name >= sizeof listing->found.cFileName);
    std::wcscpy(listing->entry.d_name, listing->found.cFileName);
    listing->has_found = FindNextFileW(listing->search, &listing->found);
    return &listing->entry;
}

extern "C" int __wrap__wclosedir(taruca::FolderListing* listing) {
    FindClose(listing->search);
    delete listing;
    return 0;
}

extern "C" {
extern decltype(&taruca::status_of_path) const __wrap___imp__wstat64;
decltype(&taruca::status_of_path) const __wrap___imp__wstat64 = taruca::status_of_path;
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
