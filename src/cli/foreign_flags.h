#pragma once

#include "flags/command_line.h"

namespace taruca {

// Parses the line of a command that takes a MODEL, which may be written as for llama.cpp's tools or for
// `ollama run`.
void parse_with_foreign_flags(CommandLine& line);

}  // namespace taruca
