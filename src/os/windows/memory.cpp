#include "os/memory.h"

#include "os/windows/win32.h"
// After windows.h.
#include <psapi.h>

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "os/machine.h"

namespace taruca {
namespace {

// 0 unless an administrator has given this user the right to "Lock pages in memory".
size_t find_large_page_bytes() {
    HANDLE token = nullptr;
    if (!OpenProcessToken(GetCurrentProcess(), TOKEN_ADJUST_PRIVILEGES, &token)) return 0;
    const win32::Handle owner(token);
    TOKEN_PRIVILEGES wanted{1, {{.Attributes = SE_PRIVILEGE_ENABLED}}};
    const bool is_held =
        LookupPrivilegeValueW(nullptr, L"SeLockMemoryPrivilege", &wanted.Privileges[0].Luid) &&
        AdjustTokenPrivileges(token, FALSE, &wanted, 0, nullptr, nullptr) && GetLastError() == ERROR_SUCCESS;
    return is_held ? GetLargePageMinimum() : 0;
}

PROCESS_MEMORY_COUNTERS memory_counters() {
    PROCESS_MEMORY_COUNTERS counters{};
    GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
    return counters;
}

}  // namespace

// Large pages run out once the machine's memory is in fragments.
Memory::Memory(size_t bytes, Use use) {
    static const size_t large = find_large_page_bytes();
    const auto allocate = [](size_t size, DWORD flags) {
        return VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT | flags, PAGE_READWRITE);
    };
    void* mapping = nullptr;
    if (use == Use::whole && large > 0 && bytes >= large)
        mapping =
            allocate(round_up(static_cast<int64_t>(bytes), static_cast<int64_t>(large)), MEM_LARGE_PAGES);
    if (mapping == nullptr) mapping = allocate(std::max<size_t>(bytes, 1), 0);
    if (mapping == nullptr)
        fail(ErrorKind::out_of_memory, "out of memory: the system refused {}", format_size(bytes));
    mapping_ = {mapping, Unmap{bytes}};
    data_ = static_cast<std::byte*>(mapping);
}

void Memory::Unmap::operator()(void* mapping) const {
    VirtualFree(mapping, 0, MEM_RELEASE);
}

uint64_t peak_memory() {
    return memory_counters().PeakWorkingSetSize;
}

// Windows promises no more than its memory and its page file can hold, touched or not.
uint64_t available_memory(const std::filesystem::path& /*root*/) {
    MEMORYSTATUSEX status{.dwLength = sizeof(MEMORYSTATUSEX)};
    if (!GlobalMemoryStatusEx(&status))
        fail(ErrorKind::internal, "cannot find how much memory is free; give --memory");
    uint64_t available = std::min(status.ullAvailPhys, status.ullAvailPageFile);

    JOBOBJECT_EXTENDED_LIMIT_INFORMATION job{};
    QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof job, nullptr);
    const uint64_t used = memory_counters().PagefileUsage;
    const auto obey = [&](DWORD flag, uint64_t limit) {
        if ((job.BasicLimitInformation.LimitFlags & flag) != 0)
            available = std::min(available, limit - std::min(used, limit));
    };
    obey(JOB_OBJECT_LIMIT_PROCESS_MEMORY, job.ProcessMemoryLimit);
    obey(JOB_OBJECT_LIMIT_JOB_MEMORY, job.JobMemoryLimit);
    return available;
}

}  // namespace taruca
