#include <io.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <random>
#include <vector>

#include "base/error.h"
#include "os/native.h"
#include "os/system.h"
#include "os/windows/win32.h"

namespace taruca {
namespace {

using win32::handle_of;
using win32::succeeded;

DWORD in_one_call(size_t count) {
    return std::min<size_t>(count, 64 << 20);  // network drives refuse much more
}

bool delete_on_closing(const Descriptor& file, bool wanted) {
    FILE_DISPOSITION_INFO disposition{wanted};
    return succeeded(
        SetFileInformationByHandle(handle_of(file), FileDispositionInfo, &disposition, sizeof disposition));
}

// MoveFileEx() cannot replace a file that someone has open. This can, but not on every file system.
bool rename_as_posix_does(const std::filesystem::path& from, const std::filesystem::path& to) {
    constexpr auto file_rename_info_ex = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
    constexpr DWORD replace_with_posix_semantics = 3;
    const Descriptor file = win32::open(from, DELETE, OPEN_EXISTING);
    std::error_code error;
    const std::wstring name = std::filesystem::absolute(to, error).native();
    if (!file.is_open() || error) return false;
    std::vector<std::byte> bytes(sizeof(FILE_RENAME_INFO) + name.size() * sizeof(wchar_t));
    std::memcpy(bytes.data(), &replace_with_posix_semantics, sizeof(DWORD));
    std::memcpy(&bytes[offsetof(FILE_RENAME_INFO, FileName)], name.data(), name.size() * sizeof(wchar_t));
    reinterpret_cast<FILE_RENAME_INFO*>(bytes.data())->FileNameLength = name.size() * sizeof(wchar_t);
    return SetFileInformationByHandle(handle_of(file), file_rename_info_ex, bytes.data(), bytes.size());
}

}  // namespace

Descriptor::~Descriptor() {
    if (is_open()) _close(number_);
}

Descriptor Descriptor::appending(const std::filesystem::path& path) {
    // Locking needs the right to read.
    Descriptor file = win32::open(path, FILE_APPEND_DATA | GENERIC_READ, OPEN_ALWAYS);
    if (!file.is_open()) fail_to("write", path);
    return file;
}

// Windows keeps a temporary file off the disk while it has memory to spare.
Descriptor Descriptor::holding(std::string_view bytes) {
    const std::filesystem::path path =
        std::filesystem::temp_directory_path() /
        fmt::format("taruca-{:x}{:x}", std::random_device()(), std::random_device()());
    Descriptor file = win32::open(path, GENERIC_READ | GENERIC_WRITE, CREATE_NEW,
                                  FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE);
    if (!file.is_open()) fail_to("create", path);
    file.write(std::as_bytes(std::span(bytes)), path);
    SetFilePointer(handle_of(file), 0, nullptr, FILE_BEGIN);
    return file;
}

void Descriptor::flush_to_disk(const std::filesystem::path& name) const {
    if (!succeeded(FlushFileBuffers(handle_of(*this)))) fail_to("write", name);
}

// The first byte, which is also what Python's filelock takes.
bool Descriptor::lock(bool wait) const {
    OVERLAPPED start{};
    const DWORD flags = LOCKFILE_EXCLUSIVE_LOCK | (wait ? 0 : LOCKFILE_FAIL_IMMEDIATELY);
    return LockFileEx(handle_of(*this), flags, 0, 1, 0, &start) || GetLastError() != ERROR_LOCK_VIOLATION;
}

// Overlapped, since the reads of an ordinary handle take turns.
Descriptor native::open_for_reads_at(const std::filesystem::path& path) {
    return win32::open(path, GENERIC_READ, OPEN_EXISTING, FILE_FLAG_OVERLAPPED | FILE_FLAG_BACKUP_SEMANTICS);
}

Descriptor native::open_stream(const std::filesystem::path& path) {
    return win32::open(path, GENERIC_READ, OPEN_EXISTING);
}

int64_t native::read_at(const Descriptor& file, uint64_t offset, std::span<std::byte> bytes) {
    const win32::Handle done(CreateEventW(nullptr, TRUE, FALSE, nullptr));
    if (!succeeded(done != nullptr)) return -1;
    OVERLAPPED request{};
    request.Offset = static_cast<DWORD>(offset);
    request.OffsetHigh = offset >> 32;
    request.hEvent = done.get();
    DWORD count = 0;
    if (ReadFile(handle_of(file), bytes.data(), in_one_call(bytes.size()), nullptr, &request) ||
        GetLastError() == ERROR_IO_PENDING) {
        if (GetOverlappedResult(handle_of(file), &request, &count, TRUE)) return count;
    }
    return succeeded(GetLastError() == ERROR_HANDLE_EOF) ? 0 : -1;
}

int64_t native::read_some(const Descriptor& stream, std::span<char> bytes) {
    return win32::read_some(handle_of(stream), bytes);
}

int64_t win32::read_some(HANDLE stream, std::span<char> bytes) {
    DWORD count = 0;
    while (ReadFile(stream, bytes.data(), in_one_call(bytes.size()), &count, nullptr)) {
        // A pipe that is still open passes on empty writes.
        if (count > 0 || !PeekNamedPipe(stream, nullptr, 0, nullptr, nullptr, nullptr)) return count;
    }
    return succeeded(GetLastError() == ERROR_BROKEN_PIPE) ? 0 : -1;
}

std::optional<native::FileStatus> native::status_of(const Descriptor& file) {
    BY_HANDLE_FILE_INFORMATION status;
    if (!succeeded(GetFileInformationByHandle(handle_of(file), &status))) return std::nullopt;
    return FileStatus{GetFileType(handle_of(file)) == FILE_TYPE_DISK &&
                          (status.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) == 0,
                      uint64_t{status.nFileSizeHigh} << 32 | status.nFileSizeLow,
                      win32::unix_nanoseconds(status.ftLastWriteTime), 0};
}

std::string native::standing_of(const Descriptor& /*file*/) {
    return {};
}

// A file's time need not move until its writer closes it, so looking at that would come too late.
Descriptor native::keep_writers_out(const Descriptor& file) {
    return win32::adopt(ReOpenFile(handle_of(file), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, 0));
}

Descriptor native::reopen_uncached(const Descriptor& file) {
    return win32::adopt(ReOpenFile(handle_of(file), GENERIC_READ, win32::share_all,
                                   FILE_FLAG_OVERLAPPED | FILE_FLAG_NO_BUFFERING));
}

// Windows does not tell what its cache holds of a file.
std::byte* native::map_for_probing(const Descriptor& /*file*/, uint64_t /*size*/) {
    return nullptr;
}

void native::unmap_probe(std::byte* /*mapping*/, uint64_t /*size*/) {}

bool native::is_cached(std::byte* /*mapping*/, uint64_t /*offset*/, size_t /*count*/) {
    return false;
}

Descriptor native::open_device(const std::filesystem::path& path) {
    return win32::open(path, GENERIC_WRITE, OPEN_EXISTING);
}

Descriptor native::create_file(const std::filesystem::path& path) {
    return win32::open(path, GENERIC_WRITE | DELETE, CREATE_ALWAYS);
}

Descriptor native::create_transient(const std::filesystem::path& name) {
    Descriptor file = create_file(name);
    if (file.is_open()) delete_on_closing(file, true);
    return file;
}

bool native::keep(const Descriptor& file, const std::filesystem::path& /*name*/) {
    return delete_on_closing(file, false);
}

int64_t native::write_some(const Descriptor& file, std::span<const std::byte> bytes) {
    DWORD count = 0;
    if (!succeeded(WriteFile(handle_of(file), bytes.data(), in_one_call(bytes.size()), &count, nullptr)))
        return -1;
    return count;
}

// The lazy writer starts by itself, each second.
void native::start_writing_to_disk(const Descriptor& /*file*/) {}

// A virus scanner may hold a new file for a moment.
bool native::replace_file(const std::filesystem::path& from, const std::filesystem::path& to) {
    for (int attempts = 10;; Sleep(50)) {
        if (rename_as_posix_does(from, to) ||
            succeeded(MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING)))
            return true;
        if (errno != EACCES || --attempts == 0) return false;
    }
}

bool native::remove_file(const std::filesystem::path& path) {
    return succeeded(DeleteFileW(path.c_str()));
}

}  // namespace taruca
