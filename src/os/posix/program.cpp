#include "os/program.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <vector>

#include "base/strings.h"
#include "os/descriptor.h"
#include "os/posix/posix.h"
#include "os/system.h"

namespace taruca {

std::optional<std::filesystem::path> find_program(const std::string& name) {
    for (const std::string_view folder : split(environment_variable("PATH"), ":")) {
        std::filesystem::path file = std::filesystem::path(folder) / name;
        if (access(file.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(file)) return file;
    }
    return std::nullopt;
}

void set_environment_variable(const std::string& name, const std::string& value) {
    if (setenv(name.c_str(), value.c_str(), 1) != 0) fail_to("set", name);
}

Program::Program(const std::filesystem::path& file, std::span<const std::string> arguments,
                 const std::filesystem::path& log)
    : has_log_(!log.empty()) {
    std::vector<const char*> words = {file.c_str()};
    for (const std::string& argument : arguments) words.push_back(argument.c_str());
    words.push_back(nullptr);
    const Descriptor output = has_log_ ? Descriptor::appending(log) : Descriptor();
    const int parent = getpid();
    process_ = fork();  // posix_spawn cannot tie its life to ours
    if (process_ < 0) fail_to("run", file);
    if (process_ > 0) return;

    posix::end_with_parent();
    if (has_log_) {
        setsid();
        dup2(output.number(), STDOUT_FILENO);
        dup2(output.number(), STDERR_FILENO);
    }
    if (getppid() == parent) execv(file.c_str(), const_cast<char* const*>(words.data()));
    _exit(127);
}

Program::~Program() {
    if (status_) return;
    kill(process_, SIGTERM);
    posix::retry([&] { return waitpid(process_, nullptr, 0); });
}

std::optional<int> Program::exit_status() {
    if (int status = 0; !status_ && waitpid(process_, &status, WNOHANG) != 0)
        status_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    return status_;
}

int Program::wait() {
    sigset_t signals;
    sigset_t before;
    sigemptyset(&signals);
    for (const int signal : {SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGHUP}) sigaddset(&signals, signal);
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    while (!exit_status()) {
        const auto [signal, from_terminal] = posix::wait_for_signal(signals);
        // What the terminal sends reaches that program by itself.
        if (signal > 0 && signal != SIGCHLD && (signal == SIGHUP || !from_terminal)) kill(process_, signal);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return *status_;
}

}  // namespace taruca
