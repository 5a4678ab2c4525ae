#pragma once

#include <windows.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "os/descriptor.h"

// What the files of this folder share.
namespace taruca::win32 {

// Between UTF-8 and UTF-16. What is invalid becomes U+FFFD.
std::wstring widen(std::string_view text);
std::string narrow(std::wstring_view text);

// The system's own words for an error.
std::string describe(DWORD error);

// For `return succeeded(Call(...))`: a failure sets errno from GetLastError().
bool succeeded(BOOL result);

struct CloseHandles {
    void operator()(HANDLE handle) const { CloseHandle(handle); }
};
using Handle = std::unique_ptr<void, CloseHandles>;

// A Descriptor holds a number of the C runtime's, which owns a handle.
HANDLE handle_of(const Descriptor& file);
Descriptor adopt(HANDLE handle);  // as CreateFile gives it, so a failure sets errno

// As on other systems, having a file open keeps no one from writing, renaming or deleting it.
constexpr DWORD share_all = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

Descriptor open(const std::filesystem::path& path, DWORD access, DWORD disposition, DWORD flags = 0,
                SECURITY_ATTRIBUTES* security = nullptr);

int64_t read_some(HANDLE stream, std::span<char> bytes);  // as native::read_some()

int64_t unix_nanoseconds(FILETIME time);

// Null for the program.
std::filesystem::path module_path(HMODULE module);

// With the status by which shells know it, and the console as it was found.
[[noreturn]] void exit_as_at_ctrl_c();

}  // namespace taruca::win32
