#pragma once

#include <map>
#include <string>
#include <vector>

#include "llm/options.h"

// What a chat's /set changes. The names are Ollama's, and the values are checked as flags are.
namespace taruca {

using Parameters = std::map<std::string, std::vector<std::string>>;  // only "stop" has several values

// All that shapes a reply, besides the messages.
struct ReplyOptions {
    Request request;
    ReasoningOptions reasoning;
    ResponseFormat format;
};

// The usual ones. Any other sampling flag's name will do too.
std::vector<std::string> parameter_names();

// "temperature" for "temp", and "top_k" for "top-k".
std::string usual_parameter_name(std::string name);

// Throws for an unknown name or a wrong value. "num_ctx" is only checked, since it needs a new load.
void apply_parameters(const Parameters& parameters, ReplyOptions& options);
std::optional<int> context_in(const Parameters& parameters);

// Without those that a command line sets too.
Parameters without_flags(Parameters parameters, const std::vector<std::string>& arguments);

// A line for each. Those in `changed` are marked.
std::string describe_parameters(const ReplyOptions& options, std::optional<int> context,
                                const Parameters& changed = {});

}  // namespace taruca
