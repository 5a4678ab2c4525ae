#include "os/system.h"

#include <cstdlib>
#include <mutex>
#include <set>

#include "base/error.h"
#include "os/native.h"
#include "os/process.h"
#include "os/program.h"
#include "os/shared_library.h"
#include "os/windows/win32.h"

namespace taruca {

// Each value is kept in UTF-8, for the view to point to.
std::string_view environment_variable(const char* name) {
    static std::mutex mutex;
    static std::set<std::string> values;
    std::wstring value(32768, 0);
    value.resize(GetEnvironmentVariableW(win32::widen(name).c_str(), value.data(), value.size()));
    const std::scoped_lock lock(mutex);
    return *values.insert(win32::narrow(value)).first;
}

void set_environment_variable(const std::string& name, const std::string& value) {
    if (_wputenv(win32::widen(name + "=" + value).c_str()) != 0) fail_to("set", name);
}

// Not HOME, which Python, and so huggingface_hub, ignores here.
std::filesystem::path home_folder() {
    return environment_variable("USERPROFILE");
}

std::string host_name() {
    wchar_t name[256];
    DWORD size = std::size(name);
    return GetComputerNameExW(ComputerNameDnsHostname, name, &size) ? win32::narrow({name, size}) : "";
}

std::string machine_id() {
    return host_name();
}

// The heap has no such setting.
void keep_freed_memory() {}

bool has_arm_dot_product() {
    constexpr DWORD dot_product = 43;  // PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE
    return IsProcessorFeaturePresent(dot_product);
}

bool enable_matrix_unit() {
    return false;
}

uint64_t native::thread_number() {
    return GetCurrentThreadId();
}

void native::wait_for_change(const std::atomic<uint32_t>& value, uint32_t seen) {
    WaitOnAddress(const_cast<std::atomic<uint32_t>*>(&value), &seen, sizeof seen, INFINITE);
}

void native::announce_change(std::atomic<uint32_t>& value) {
    WakeByAddressAll(&value);
}

// Neither search looks in the working folder or on the PATH.
void* library_symbol(const std::filesystem::path& library, const char* symbol) {
    const bool has_folder = library.has_parent_path();
    const std::filesystem::path file = has_folder ? std::filesystem::absolute(library) : library;
    const HMODULE module = LoadLibraryExW(
        file.c_str(), nullptr,
        LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | (has_folder ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0));
    const std::string name = library.filename().string();
    if (module == nullptr) {
        const DWORD error = GetLastError();
        fail(ErrorKind::unsupported, "cannot load {}: {}", name,
             error == ERROR_MOD_NOT_FOUND && present(file) ? "a library that it needs is not installed"
                                                           : win32::describe(error));
    }
    const FARPROC address = GetProcAddress(module, symbol);
    if (address == nullptr) fail(ErrorKind::unsupported, "cannot load {}: it has no {}", name, symbol);
    return reinterpret_cast<void*>(address);
}

std::string module_file_name(std::string_view name) {
    return fmt::format("{}.dll", name);
}

std::filesystem::path program_path() {
    return win32::module_path(nullptr);
}

std::filesystem::path this_program() {
    return program_path();
}

std::filesystem::path library_path() {
    static const wchar_t here = 0;
    HMODULE module = nullptr;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                       &here, &module);
    return module == GetModuleHandleW(nullptr) ? "" : win32::module_path(module);
}

}  // namespace taruca
