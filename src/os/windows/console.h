#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace taruca {

struct KeyPress {
    enum class Kind { character, left, right, up, down, home, end, erase, backspace, enter };

    Kind kind;
    char32_t character = 0;  // with Ctrl, a letter comes as its control code
    bool control = false;
    bool shift_or_alt = false;
};

// While one lives, the console on standard input passes each key at once, Ctrl-C too, and echoes none.
// It draws with no escape sequences.
class RawConsole {
public:
    RawConsole();
    ~RawConsole();
    RawConsole(const RawConsole&) = delete;
    RawConsole& operator=(const RawConsole&) = delete;

    // Nothing once the console has gone.
    std::optional<KeyPress> read();
    bool key_comes_within(int milliseconds) const;

    struct Size {
        int columns, rows;
    };
    Size size() const;

    void write(std::string_view text) const;
    void move_cursor(int rows_up, int column) const;
    void erase_rows(int count) const;  // the cursor's, and those under it

private:
    uint32_t mode_before_ = 0;
    void* screen_;
    KeyPress repeated_{};
    int repeats_ = 0;
};

}  // namespace taruca
