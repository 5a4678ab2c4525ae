#include "cli/terminal/terminal.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "os/launcher.h"
#include "os/system.h"

namespace taruca {

std::string printable_lines(std::string_view text) {
    std::string result;
    while (!text.empty()) {
        const size_t end = std::min(text.find_first_of("\n\t\r"), text.size());
        result += printable(text.substr(0, end));
        if (end == text.size()) break;
        if (text[end] != '\r') result += text[end];  // \r would let later text overwrite the line
        text.remove_prefix(end + 1);
    }
    return result;
}

void write_output(std::string_view text) {
    static const bool escapes = output_may_reach_terminal();
    fmt::print("{}", escapes ? printable_lines(text) : text);
    if (std::fflush(stdout) != 0) fail(ErrorKind::internal, "cannot write to standard output");
}

void print_dim(std::string_view text) {
    const bool dim = understands_escapes(stderr) && environment_variable("NO_COLOR").empty();
    fmt::print(stderr, "{}{}{}", dim ? "\033[2m" : "", printable_lines(text), dim ? "\033[0m" : "");
}

void print_note(std::string_view text) {
    print_dim(printable(text));
    std::fputs("\n", stderr);
}

}  // namespace taruca
