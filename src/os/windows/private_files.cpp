#include "os/private_files.h"

#include "os/windows/win32.h"
// After windows.h.
#include <sddl.h>

#include <cerrno>
#include <random>

#include "base/error.h"
#include "os/native.h"
#include "os/system.h"

namespace taruca {
namespace {

// Full rights for this user, and none inherited from the folder above.
class OwnerOnly {
public:
    OwnerOnly() {
        alignas(TOKEN_USER) std::byte user[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE];
        HANDLE token = nullptr;
        DWORD size = 0;
        char* name = nullptr;
        const bool made = OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token) &&
                          GetTokenInformation(token, TokenUser, user, sizeof user, &size) &&
                          ConvertSidToStringSidA(reinterpret_cast<TOKEN_USER*>(user)->User.Sid, &name) &&
                          ConvertStringSecurityDescriptorToSecurityDescriptorA(
                              fmt::format("D:P(A;OICI;FA;;;{})", name).c_str(), SDDL_REVISION_1,
                              &attributes.lpSecurityDescriptor, nullptr);
        const DWORD error = GetLastError();
        LocalFree(name);
        if (token != nullptr) CloseHandle(token);
        if (!made) fail(ErrorKind::internal, "cannot make a file private: {}", win32::describe(error));
    }
    ~OwnerOnly() { LocalFree(attributes.lpSecurityDescriptor); }
    OwnerOnly(const OwnerOnly&) = delete;
    OwnerOnly& operator=(const OwnerOnly&) = delete;

    SECURITY_ATTRIBUTES attributes{.nLength = sizeof(SECURITY_ATTRIBUTES)};
};

}  // namespace

void write_privately(const std::filesystem::path& path,
                     std::initializer_list<std::span<const std::byte>> parts) {
    const std::filesystem::path temporary =
        fmt::format("{}.{:06x}", path.string(), std::random_device()() >> 8);
    OwnerOnly security;
    Descriptor file = win32::open(temporary, GENERIC_WRITE, CREATE_NEW, 0, &security.attributes);
    if (!file.is_open()) fail_to("write", path);
    try {
        for (const std::span<const std::byte> bytes : parts) file.write(bytes, path);
        file = Descriptor();  // closing it later would set its time
        if (!native::replace_file(temporary, path)) fail_to("write", path);
    } catch (const Error&) {
        native::remove_file(temporary);
        throw;
    }
}

void make_private_folder(const std::filesystem::path& folder) {
    std::error_code error;
    if (!std::filesystem::is_directory(folder, error)) {
        const std::filesystem::path named = folder.has_filename() ? folder : folder.parent_path();
        std::filesystem::create_directories(folder_of(named), error);
        OwnerOnly security;
        if (!win32::succeeded(CreateDirectoryW(named.c_str(), &security.attributes))) {
            const int cause = errno;
            if (!std::filesystem::is_directory(folder, error))
                fail("cannot make the folder {}: {}", folder.string(),
                     std::generic_category().message(cause));
        }
    }
    if (!win32::open(folder, FILE_LIST_DIRECTORY | FILE_ADD_FILE, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS)
             .is_open())
        fail_to("use the folder", folder);
}

}  // namespace taruca
