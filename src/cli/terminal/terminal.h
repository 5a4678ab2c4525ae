#pragma once

#include <string>
#include <string_view>

namespace taruca {

// Like printable(), but keeps lines and tabs.
std::string printable_lines(std::string_view text);

// To standard output. A file or a pipe gets the exact text.
void write_output(std::string_view text);

// To standard error: dim on a terminal, unless NO_COLOR is set. A note is one whole line.
void print_dim(std::string_view text);
void print_note(std::string_view text);

}  // namespace taruca
