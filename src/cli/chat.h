#pragma once

#include <optional>
#include <string>

#include "cli/responder.h"

namespace taruca {

// Talks with the user at the terminal, until they leave.
void hold_chat(Responder responder, std::optional<std::string> system);

}  // namespace taruca
