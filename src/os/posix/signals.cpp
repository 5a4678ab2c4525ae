#include "os/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace taruca {
namespace {

std::atomic<bool> interrupted = false;  // a signal handler can reach nothing but a global

}  // namespace

Interrupts::Interrupts(Catch wanted) {
    const bool once = wanted == Catch::first_stop;
    struct sigaction action{};
    action.sa_handler = [](int) { interrupted = true; };
    action.sa_flags = static_cast<int>(SA_RESTART | (once ? SA_RESETHAND : 0));
    for (const int number : once ? std::vector{SIGINT, SIGTERM} : std::vector{SIGINT}) {
        struct sigaction previous{};
        sigaction(number, &action, &previous);
        previous_.emplace_back(number, previous.sa_handler);
    }
}

Interrupts::~Interrupts() {
    for (const auto& [number, handler] : previous_) std::signal(number, handler);
}

bool Interrupts::take() {
    return interrupted.exchange(false);
}

void interrupt_this_process() {
    kill(getpid(), SIGINT);
}

void exit_at_once() {
    std::_Exit(1);
}

}  // namespace taruca
