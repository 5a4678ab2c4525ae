#include "os/child_process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <vector>

#include "base/error.h"
#include "os/posix/posix.h"
#include "os/program.h"
#include "os/system.h"

namespace taruca {

ChildProcess::ChildProcess(std::span<const char* const> arguments, const Descriptor& input,
                           std::optional<Limits> limits) {
    const char* const name = arguments.front();
    std::vector<const char*> words(arguments.begin(), arguments.end());
    std::string script;
    if (limits) {
        if (!find_program(name)) fail(ErrorKind::unsupported, "cannot run {}: it is not on the PATH", name);
        script = fmt::format(R"(ulimit -t {}; ulimit -v {}; exec "$@")", limits->cpu_seconds,
                             limits->memory_bytes / 1024);
        words.insert(words.begin(), {"/bin/sh", "-c", script.c_str(), "sh"});
    }

    std::array<int, 2> ends{};
    if (!posix::make_pipe(ends)) fail_to("create", "a pipe");
    output_ = Descriptor(ends[0]);
    const Descriptor writing_end(ends[1]);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input.number(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, writing_end.number(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, messages_.number(), STDERR_FILENO);
    const int error = posix::spawn_alone(process_, actions, words.data());  // without a server's sockets
    posix_spawn_file_actions_destroy(&actions);
    if (error == 0) return;
    fail(error == ENOENT ? ErrorKind::unsupported : ErrorKind::internal, "cannot run {}: {}", name,
         std::generic_category().message(error));
}

ChildProcess::~ChildProcess() {
    if (process_ == 0) return;
    kill(process_, SIGKILL);
    wait();
}

Descriptor ChildProcess::take_output() {
    pollfd readable{.fd = output_.number(), .events = POLLIN};
    poll(&readable, 1, -1);
    return std::move(output_);
}

bool ChildProcess::wait() {
    int status = 0;
    posix::retry([&] { return waitpid(process_, &status, 0); });
    process_ = 0;
    return status == 0;
}

const char* ffmpeg_input_name() {
    return "/dev/stdin";
}

}  // namespace taruca
