#include "os/file_identity.h"

#include <cstring>

#include "os/system.h"
#include "os/windows/win32.h"

namespace taruca {

FileIdentity identity_of(const std::filesystem::path& file) {
    const Descriptor opened = win32::open(file, FILE_READ_ATTRIBUTES, OPEN_EXISTING);
    BY_HANDLE_FILE_INFORMATION status;
    if (!opened.is_open() || !win32::succeeded(GetFileInformationByHandle(win32::handle_of(opened), &status)))
        fail_to("read", file);
    FileIdentity identity{uint64_t{status.nFileSizeHigh} << 32 | status.nFileSizeLow,
                          status.dwVolumeSerialNumber,
                          uint64_t{status.nFileIndexHigh} << 32 | status.nFileIndexLow};
    // ReFS needs 128 bits, and FAT does not answer this.
    if (FILE_ID_INFO wide;
        GetFileInformationByHandleEx(win32::handle_of(opened), FileIdInfo, &wide, sizeof wide))
        std::memcpy(&identity[2], &wide.FileId, sizeof wide.FileId);
    return identity;
}

}  // namespace taruca
