#pragma once

#include "flags/command_line.h"

namespace taruca {

// Rewrites llama-server's flags as `serve`'s own, which must already be added to the line. A flag that makes
// no difference here is dropped, with a line in the log. One whose loss would mislead throws a usage error.
void translate_llama_server_flags(CommandLine& line, bool logs = true);

// The flag that a preset's key or a LLAMA_ARG_ variable stands for, without its dashes.
std::string setting_name(const std::string& key);

// llama-server's flags for one of those and its value. These two throw a usage error.
std::vector<std::string> flags_for_setting(const CommandLine& line, const FlagValue& setting);
bool is_switched_on(const FlagValue& setting);

// For the LLAMA_ARG_ variables that are set, but for those that name the model.
std::vector<std::string> flags_from_environment(const CommandLine& line);

}  // namespace taruca
