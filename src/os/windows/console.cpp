#include "os/windows/console.h"

#include <io.h>

#include <algorithm>
#include <cstring>

#include "os/launcher.h"
#include "os/native.h"
#include "os/system.h"
#include "os/windows/win32.h"

namespace taruca {
namespace {

HANDLE standard_input() {
    return GetStdHandle(STD_INPUT_HANDLE);
}

// Nothing if it is no console. NUL is none, though _isatty() says so.
std::optional<DWORD> console_mode(std::FILE* stream) {
    DWORD mode = 0;
    if (!GetConsoleMode(reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(stream))), &mode))
        return std::nullopt;
    return mode;
}

CONSOLE_SCREEN_BUFFER_INFO state_of(HANDLE screen) {
    CONSOLE_SCREEN_BUFFER_INFO state{};
    GetConsoleScreenBufferInfo(screen, &state);
    return state;
}

// Its character is a unit of UTF-16.
std::optional<KeyPress> key_of(const INPUT_RECORD& record) {
    if (record.EventType != KEY_EVENT) return std::nullopt;
    const KEY_EVENT_RECORD& event = record.Event.KeyEvent;
    const char32_t unit = event.uChar.UnicodeChar;
    // A character that the keyboard lacks comes as if typed on the keypad, when Alt is let go.
    if (!event.bKeyDown) {
        if (event.wVirtualKeyCode != VK_MENU || unit == 0) return std::nullopt;
        return KeyPress{KeyPress::Kind::character, unit};
    }
    using enum KeyPress::Kind;
    const DWORD held = event.dwControlKeyState;
    const bool alt = (held & (LEFT_ALT_PRESSED | RIGHT_ALT_PRESSED)) != 0;
    KeyPress key{character, unit, (held & (LEFT_CTRL_PRESSED | RIGHT_CTRL_PRESSED)) != 0,
                 alt || (held & SHIFT_PRESSED) != 0};
    constexpr std::pair<WORD, KeyPress::Kind> named[] = {
        {VK_LEFT, left}, {VK_RIGHT, right}, {VK_UP, up},        {VK_DOWN, down},
        {VK_HOME, home}, {VK_END, end},     {VK_DELETE, erase}, {VK_BACK, backspace}};
    for (const auto& [code, kind] : named) {
        if (code == event.wVirtualKeyCode && !alt) key.kind = kind;
    }
    if (unit == '\r') key.kind = enter;
    if (key.kind == character && unit == 0) return std::nullopt;
    return key;
}

// Drops the events that are no key.
bool key_is_waiting() {
    INPUT_RECORD record;
    for (DWORD count = 0; PeekConsoleInputW(standard_input(), &record, 1, &count) && count > 0;) {
        if (key_of(record)) return true;
        ReadConsoleInputW(standard_input(), &record, 1, &count);
    }
    return false;
}

}  // namespace

bool is_terminal(std::FILE* stream) {
    return console_mode(stream).has_value();
}

bool understands_escapes(std::FILE* stream) {
    return (console_mode(stream).value_or(0) & ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0 &&
           environment_variable("TERM") != "dumb";
}

bool output_may_reach_terminal() {
    return is_terminal(stdout);
}

size_t native::terminal_columns() {
    return state_of(GetStdHandle(STD_ERROR_HANDLE)).dwSize.X;
}

bool input_is_waiting() {
    if (is_terminal(stdin)) return key_is_waiting();
    DWORD count = 0;
    return !PeekNamedPipe(standard_input(), nullptr, 0, nullptr, &count, nullptr) || count > 0;
}

// Only in UTF-16 does every console give all characters. Ctrl-Z at the start of a line ends its input.
int64_t native::read_input(std::span<char> bytes) {
    if (!is_terminal(stdin)) return win32::read_some(standard_input(), bytes);
    std::wstring line(bytes.size() / 3, 0);
    DWORD count = 0;
    if (!win32::succeeded(ReadConsoleW(standard_input(), line.data(), line.size(), &count, nullptr)))
        return -1;
    line.resize(count);
    if (line.starts_with(L'\x1A')) return 0;
    if (line.ends_with(L"\r\n")) line.erase(count - 2, 1);
    return static_cast<int64_t>(win32::narrow(line).copy(bytes.data(), bytes.size()));
}

// With standard error in a file, the user should still see what is typed.
RawConsole::RawConsole()
    : mode_before_(console_mode(stdin).value_or(0)),
      screen_(CreateFileW(L"CONOUT$", GENERIC_READ | GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_WRITE,
                          nullptr, OPEN_EXISTING, 0, nullptr)) {
    SetConsoleMode(standard_input(),
                   mode_before_ & ~(ENABLE_LINE_INPUT | ENABLE_ECHO_INPUT | ENABLE_PROCESSED_INPUT |
                                    ENABLE_VIRTUAL_TERMINAL_INPUT));
}

RawConsole::~RawConsole() {
    SetConsoleMode(standard_input(), mode_before_);
    CloseHandle(screen_);
}

std::optional<KeyPress> RawConsole::read() {
    for (char32_t high = 0; repeats_ == 0;) {
        INPUT_RECORD record;
        DWORD count = 0;
        if (!ReadConsoleInputW(standard_input(), &record, 1, &count) || count == 0) return std::nullopt;
        const std::optional<KeyPress> key = key_of(record);
        if (!key) continue;
        repeated_ = *key;
        if (IS_HIGH_SURROGATE(key->character)) {
            high = key->character;
            continue;
        }
        if (IS_LOW_SURROGATE(key->character)) {
            if (high == 0) continue;
            repeated_.character = 0x10000 + ((high & 0x3FF) << 10 | (key->character & 0x3FF));
        }
        repeats_ = std::max<int>(record.Event.KeyEvent.wRepeatCount, 1);
    }
    --repeats_;
    return repeated_;
}

bool RawConsole::key_comes_within(int milliseconds) const {
    while (repeats_ == 0 && !key_is_waiting()) {
        if (WaitForSingleObject(standard_input(), milliseconds) != WAIT_OBJECT_0) return false;
    }
    return true;
}

RawConsole::Size RawConsole::size() const {
    const CONSOLE_SCREEN_BUFFER_INFO state = state_of(screen_);
    return {state.dwSize.X, state.srWindow.Bottom - state.srWindow.Top + 1};
}

void RawConsole::write(std::string_view text) const {
    const std::wstring wide = win32::widen(text);
    DWORD count = 0;
    WriteConsoleW(screen_, wide.data(), wide.size(), &count, nullptr);
}

void RawConsole::move_cursor(int rows_up, int column) const {
    const int row = std::max(state_of(screen_).dwCursorPosition.Y - rows_up, 0);
    SetConsoleCursorPosition(screen_, {static_cast<SHORT>(column), static_cast<SHORT>(row)});
}

void RawConsole::erase_rows(int count) const {
    const CONSOLE_SCREEN_BUFFER_INFO state = state_of(screen_);
    DWORD erased = 0;
    FillConsoleOutputCharacterW(screen_, L' ', count * state.dwSize.X, {0, state.dwCursorPosition.Y},
                                &erased);
}

}  // namespace taruca
