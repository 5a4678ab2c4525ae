#include <crt_externs.h>
#include <dlfcn.h>
#include <mach-o/dyld.h>
#include <sys/event.h>
#include <sys/param.h>
#include <unistd.h>

#include "os/posix/posix.h"
#include "os/program.h"
#include "os/shared_library.h"

namespace taruca {

std::filesystem::path program_path() {
    std::array<char, 2 * MAXPATHLEN> name{};
    uint32_t bytes = name.size();
    _NSGetExecutablePath(name.data(), &bytes);
    return name.data();
}

std::filesystem::path this_program() {
    return std::filesystem::canonical(program_path());
}

std::filesystem::path library_path() {
    static const char here = 0;
    Dl_info info{};
    if (dladdr(&here, &info) == 0) return {};
    return static_cast<const mach_header*>(info.dli_fbase)->filetype == MH_EXECUTE ? "" : info.dli_fname;
}

int posix::spawn_alone(pid_t& process, posix_spawn_file_actions_t& actions, const char* const* arguments) {
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_CLOEXEC_DEFAULT);
    const int error = posix_spawnp(&process, *arguments, &actions, &attributes,
                                   const_cast<char* const*>(arguments), *_NSGetEnviron());
    posix_spawnattr_destroy(&attributes);
    return error;
}

// The kernel has no such service, so a third process waits for either of the two to end.
void posix::end_with_parent() {
    const pid_t parent = getppid();
    const pid_t child = getpid();
    if (fork() != 0) return;
    setsid();
    for (int number = 0; number < FD_SETSIZE; ++number) close(number);
    std::array<struct kevent, 2> exits{};
    EV_SET(&exits[0], parent, EVFILT_PROC, EV_ADD, NOTE_EXIT, 0, nullptr);
    EV_SET(&exits[1], child, EVFILT_PROC, EV_ADD, NOTE_EXIT, 0, nullptr);
    struct kevent ended{};
    const int queue = kqueue();
    retry([&] { return kevent(queue, exits.data(), 2, &ended, 1, nullptr); });
    if (ended.ident == static_cast<uintptr_t>(parent)) kill(child, SIGTERM);
    _exit(0);
}

// sigwait() would never see SIGCHLD, which macOS discards unless it has a handler, so this polls. Nor does
// it name the sender, so the keys' signals count as the terminal's while this process is in the foreground.
posix::Signal posix::wait_for_signal(const sigset_t& signals) {
    usleep(50'000);
    sigset_t pending{};
    sigpending(&pending);
    int number = 0;
    if ((pending & signals) != 0) sigwait(&signals, &number);
    return {number, (number == SIGINT || number == SIGQUIT) && tcgetpgrp(STDIN_FILENO) == getpgrp()};
}

}  // namespace taruca
