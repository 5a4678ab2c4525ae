#pragma once

#include <string>

#include "formats/checkpoint.h"

// What `show` and the chat's /show say of a model.
namespace taruca {

// `name` is as the user gave it. The lines are ready for a terminal.
std::string describe_model(const std::string& name, const Checkpoint& checkpoint);

// These are the files' own text. They throw if there is none.
std::string licence_of(const std::string& name, const Settings& settings);
std::string template_of(const std::string& name, const Settings& settings);

// Whether it is a path that exists or a downloaded model.
bool is_local_model(const std::string& name);

}  // namespace taruca
