#include <dlfcn.h>
#include <link.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "os/posix/posix.h"
#include "os/program.h"
#include "os/shared_library.h"

namespace taruca {

std::filesystem::path program_path() {
    return "/proc/self/exe";
}

std::filesystem::path this_program() {
    return std::filesystem::read_symlink(program_path());
}

std::filesystem::path library_path() {
    static const char here = 0;
    Dl_info info;
    link_map* object = nullptr;
    dladdr1(&here, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
    return object != nullptr ? object->l_name : "";
}

int posix::spawn_alone(pid_t& process, posix_spawn_file_actions_t& actions, const char* const* arguments) {
#if __GLIBC_PREREQ(2, 34)
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
#else
    std::error_code hidden;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", hidden)) {
        const int number = std::stoi(entry.path().filename().string());
        if (number > STDERR_FILENO) posix_spawn_file_actions_addclose(&actions, number);
    }
#endif
    return posix_spawnp(&process, *arguments, &actions, nullptr, const_cast<char* const*>(arguments),
                        environ);
}

void posix::end_with_parent() {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
}

posix::Signal posix::wait_for_signal(const sigset_t& signals) {
    siginfo_t sender{};
    const int number = sigwaitinfo(&signals, &sender);
    return {number, sender.si_code == SI_KERNEL};
}

}  // namespace taruca
