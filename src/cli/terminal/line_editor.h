#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace taruca {

// Reads messages from the terminal on standard input, with editing and history. It draws on standard error.
// A paste of many lines is one message; Alt-Enter, or a backslash before Enter, starts a new line.
// All text is UTF-8.
class LineEditor {
public:
    struct Completion {
        std::string insertion;  // at the cursor
        std::string listing;    // whole lines to show under the message, which is then drawn again
    };

    // Neither may throw.
    struct Hooks {
        std::function<Completion(std::string_view before_cursor)> complete;  // at Tab
        std::function<bool(std::string_view message)> is_unfinished;         // Enter then starts a new line
    };

    explicit LineEditor(Hooks hooks);
    ~LineEditor();
    LineEditor(const LineEditor&) = delete;
    LineEditor& operator=(const LineEditor&) = delete;

    // For Up and Ctrl-R, which find nothing else.
    void remember(const std::string& message);

    // Nothing at the end of input (Ctrl-D). Ctrl-C gives an empty message.
    std::optional<std::string> read();

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace taruca
