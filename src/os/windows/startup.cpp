#include "os/startup.h"

#include <fcntl.h>
#include <io.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "os/shared_library.h"
#include "os/windows/win32.h"

extern "C" int __wgetmainargs(int* count, wchar_t*** arguments, wchar_t*** variables, int expand_wildcards,
                              int* new_mode);

namespace taruca {
namespace {

UINT code_page_at_start = 0;  // it belongs to the console, which outlives this program

void restore_console() {
    if (code_page_at_start != 0) SetConsoleOutputCP(code_page_at_start);
}

// The C runtime has a handler for Ctrl-C too, which may come before this one or after it.
BOOL WINAPI on_console_event(DWORD event) {
    if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT && event != CTRL_CLOSE_EVENT) return FALSE;
    const int number = event == CTRL_C_EVENT ? SIGINT : SIGTERM;
    const auto handler = std::signal(number, SIG_DFL);
    if (handler == SIG_DFL) win32::exit_as_at_ctrl_c();
    std::signal(number, handler);
    std::raise(number);
    if (event == CTRL_CLOSE_EVENT) Sleep(INFINITE);  // the program ends when this returns, or after 5 s
    return TRUE;
}

void set_up_streams() {
    for (std::FILE* stream : {stdin, stdout, stderr}) _setmode(_fileno(stream), _O_BINARY);
    std::setvbuf(stderr, nullptr, _IONBF, 0);
    for (const DWORD stream : {STD_OUTPUT_HANDLE, STD_ERROR_HANDLE}) {
        if (DWORD mode = 0; GetConsoleMode(GetStdHandle(stream), &mode))
            SetConsoleMode(GetStdHandle(stream),
                           mode | ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    }
    code_page_at_start = GetConsoleOutputCP();
    SetConsoleOutputCP(CP_UTF8);
    std::atexit(restore_console);
    SetConsoleCtrlHandler(on_console_event, TRUE);
}

// The manifest lifts the limit of 260 characters only where an administrator has allowed that, and paths in
// the hub's cache come near it. This is the bit that it would set, as every Go program also does for itself.
void allow_long_paths() {
    const auto process_block = reinterpret_cast<BYTE* (*)()>(library_symbol("ntdll.dll", "RtlGetCurrentPeb"));
    process_block()[3] |= 0x80;  // IsLongPathAwareProcess
}

// Windows 11 would move a program whose window is out of sight to the efficiency cores.
void refuse_throttling() {
    constexpr auto power_throttling = static_cast<PROCESS_INFORMATION_CLASS>(4);
    struct {
        ULONG version = 1, controlled = 1, wanted = 0;  // bit 0 is the speed of execution
    } state;
    SetProcessInformation(GetCurrentProcess(), power_throttling, &state, sizeof state);
}

}  // namespace

void win32::exit_as_at_ctrl_c() {
    restore_console();
    TerminateProcess(GetCurrentProcess(), CONTROL_C_EXIT);
    std::abort();
}

int run_main(int count, char** /*arguments*/, int (*body)(std::span<char*> arguments)) {
    SetErrorMode(SEM_FAILCRITICALERRORS);  // or a missing driver would bring up a dialog
    set_up_streams();
    allow_long_paths();
    refuse_throttling();

    wchar_t** wide = nullptr;
    wchar_t** variables = nullptr;
    int new_mode = 0;
    __wgetmainargs(&count, &wide, &variables, 0, &new_mode);
    std::vector<std::string> words;
    for (const wchar_t* word : std::span(wide, count)) words.push_back(win32::narrow(word));
    std::vector<char*> pointers;
    for (std::string& word : words) pointers.push_back(word.data());
    pointers.push_back(nullptr);
    return body(std::span(pointers).first(count));
}

}  // namespace taruca
