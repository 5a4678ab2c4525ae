#pragma once

#include "formats/settings.h"

namespace taruca {

// Some families publish their chat format only as a program. If a model of one has no template, this gives it
// Taruca's. `kind` is the model's architecture, or its model_type.
void supply_chat_template(Settings& settings, std::string_view kind);

}  // namespace taruca
