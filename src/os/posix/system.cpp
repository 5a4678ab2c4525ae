#include "os/system.h"

#include <pwd.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "os/file.h"
#include "os/native.h"
#include "os/process.h"

namespace taruca {

std::string_view environment_variable(const char* name) {
    const char* value = std::getenv(name);
    return value == nullptr ? "" : value;
}

std::filesystem::path home_folder() {
    if (const std::string_view home = environment_variable("HOME"); !home.empty()) return home;
    const passwd* user = getpwuid(getuid());
    return user != nullptr ? user->pw_dir : "";
}

// macOS cannot poll() /dev/tty.
bool input_is_waiting() {
    fd_set input{};
    FD_SET(STDIN_FILENO, &input);
    timeval no_time{};
    return select(STDIN_FILENO + 1, &input, nullptr, nullptr, &no_time) > 0;
}

bool is_terminal(std::FILE* stream) {
    return isatty(fileno(stream)) != 0;
}

bool understands_escapes(std::FILE* stream) {
    return is_terminal(stream) && environment_variable("TERM") != "dumb";
}

void native::wait_for_change(const std::atomic<uint32_t>& value, uint32_t seen) {
    value.wait(seen, std::memory_order_acquire);
}

void native::announce_change(std::atomic<uint32_t>& value) {
    value.notify_all();
}

size_t native::terminal_columns() {
    winsize size{};
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

std::string host_name() {
    std::array<char, 256> name{};
    gethostname(name.data(), name.size() - 1);
    return name.data();
}

std::string machine_id() {
    const std::filesystem::path boot = "/proc/sys/kernel/random/boot_id";
    return present(boot) ? read_file(boot) : host_name();
}

}  // namespace taruca
