#include "os/sparse_file.h"

#include "os/system.h"
#include "os/windows/win32.h"

// It needs windows.h before it.
#include <winioctl.h>

namespace taruca {

// NTFS would otherwise set aside all of it.
void extend_sparsely(const std::filesystem::path& path, uint64_t size) {
    const Descriptor file = win32::open(path, GENERIC_WRITE, OPEN_EXISTING);
    if (!file.is_open()) fail_to("write", path);
    DWORD unused = 0;
    DeviceIoControl(win32::handle_of(file), FSCTL_SET_SPARSE, nullptr, 0, nullptr, 0, &unused, nullptr);
    FILE_END_OF_FILE_INFO end{};
    end.EndOfFile.QuadPart = static_cast<int64_t>(size);
    if (!win32::succeeded(
            SetFileInformationByHandle(win32::handle_of(file), FileEndOfFileInfo, &end, sizeof end)))
        fail_to("write", path);
}

}  // namespace taruca
