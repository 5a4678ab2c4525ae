#include "os/signals.h"

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "os/windows/win32.h"

// The C runtime turns Ctrl-C into SIGINT, on a thread of its own, and forgets a handler as it calls it.
// run_main() makes SIGTERM of the console's other events.
namespace taruca {
namespace {

std::atomic<bool> interrupted = false;  // a signal handler can reach nothing but a global

void note_once(int /*number*/) {
    interrupted = true;
}

void note_always(int number) {
    std::signal(number, note_always);
    interrupted = true;
}

}  // namespace

Interrupts::Interrupts(Catch wanted) {
    const bool once = wanted == Catch::first_stop;
    for (const int number : once ? std::vector{SIGINT, SIGTERM} : std::vector{SIGINT})
        previous_.emplace_back(number, std::signal(number, once ? note_once : note_always));
}

Interrupts::~Interrupts() {
    for (const auto& [number, handler] : previous_) std::signal(number, handler);
}

bool Interrupts::take() {
    return interrupted.exchange(false);
}

void interrupt_this_process() {
    const auto handler = std::signal(SIGINT, SIG_DFL);
    if (handler == SIG_DFL) win32::exit_as_at_ctrl_c();
    std::signal(SIGINT, handler);
    std::raise(SIGINT);
}

void exit_at_once() {
    TerminateProcess(GetCurrentProcess(), 1);
    std::abort();
}

}  // namespace taruca
