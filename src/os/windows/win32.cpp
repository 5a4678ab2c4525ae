#include "os/windows/win32.h"

#include <fcntl.h>
#include <io.h>

#include <cerrno>

#include "base/strings.h"

namespace taruca::win32 {
namespace {

int errno_for(DWORD error) {
    switch (error) {
        case ERROR_FILE_NOT_FOUND:
        case ERROR_PATH_NOT_FOUND:
        case ERROR_INVALID_NAME:  // such as one with a colon
        case ERROR_BAD_PATHNAME:
        case ERROR_INVALID_DRIVE:
        case ERROR_NOT_READY:
        case ERROR_BAD_NETPATH:
        case ERROR_BAD_NET_NAME:
            return ENOENT;
        case ERROR_ACCESS_DENIED:
        case ERROR_SHARING_VIOLATION:
        case ERROR_LOCK_VIOLATION:
            return EACCES;
        case ERROR_FILE_EXISTS:
        case ERROR_ALREADY_EXISTS:
            return EEXIST;
        case ERROR_DISK_FULL:
        case ERROR_HANDLE_DISK_FULL:
            return ENOSPC;
        case ERROR_NOT_ENOUGH_MEMORY:
        case ERROR_OUTOFMEMORY:
        case ERROR_NO_SYSTEM_RESOURCES:
            return ENOMEM;
        case ERROR_BROKEN_PIPE:
        case ERROR_NO_DATA:
            return EPIPE;
        case ERROR_DIRECTORY:
            return ENOTDIR;
        case ERROR_FILENAME_EXCED_RANGE:
            return ENAMETOOLONG;
        case ERROR_WRITE_PROTECT:
            return EROFS;
        case ERROR_FILE_TOO_LARGE:
            return EFBIG;
        case ERROR_INVALID_PARAMETER:
            return EINVAL;
        default:
            return EIO;
    }
}

}  // namespace

std::wstring widen(std::string_view text) {
    std::wstring wide(text.size(), 0);
    const auto size = static_cast<int>(text.size());
    wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), size, wide.data(), size));
    return wide;
}

std::string narrow(std::wstring_view text) {
    std::string bytes(3 * text.size(), 0);
    const auto size = static_cast<int>(text.size());
    bytes.resize(
        WideCharToMultiByte(CP_UTF8, 0, text.data(), size, bytes.data(), 3 * size, nullptr, nullptr));
    return bytes;
}

std::string describe(DWORD error) {
    wchar_t text[512];
    const DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr,
                                        error, 0, text, std::size(text), nullptr);
    if (length == 0) return "error " + std::to_string(error);
    return std::string(trimmed(narrow({text, length}), ". \r\n"));
}

bool succeeded(BOOL result) {
    if (!result) errno = errno_for(GetLastError());
    return result;
}

HANDLE handle_of(const Descriptor& file) {
    return reinterpret_cast<HANDLE>(_get_osfhandle(file.number()));
}

Descriptor adopt(HANDLE handle) {
    if (!succeeded(handle != INVALID_HANDLE_VALUE)) return {};
    Descriptor file(_open_osfhandle(reinterpret_cast<intptr_t>(handle), _O_NOINHERIT));
    if (!file.is_open()) CloseHandle(handle);
    return file;
}

Descriptor open(const std::filesystem::path& path, DWORD access, DWORD disposition, DWORD flags,
                SECURITY_ATTRIBUTES* security) {
    Descriptor file =
        adopt(CreateFileW(path.c_str(), access, share_all, security, disposition, flags, nullptr));
    if (!file.is_open() && errno == EACCES) {
        const DWORD attributes = GetFileAttributesW(path.c_str());
        if (attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0 &&
            (flags & FILE_FLAG_BACKUP_SEMANTICS) == 0)
            errno = EISDIR;
    }
    return file;
}

// Windows counts tenths of microseconds from 1601.
int64_t unix_nanoseconds(FILETIME time) {
    constexpr uint64_t start_of_1970 = 116'444'736'000'000'000;
    return static_cast<int64_t>(((uint64_t{time.dwHighDateTime} << 32 | time.dwLowDateTime) - start_of_1970) *
                                100);
}

std::filesystem::path module_path(HMODULE module) {
    std::wstring name(32768, 0);
    name.resize(GetModuleFileNameW(module, name.data(), name.size()));
    return name;
}

}  // namespace taruca::win32
