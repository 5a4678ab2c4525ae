#pragma once

#include <optional>
#include <string>

#include "llm/options.h"
#include "runtime/placement.h"

namespace taruca {

// For a model that has just been opened, so that its stamp is that of the files which are open. Nothing if
// the options or the user's folders allow no copy.
std::optional<CopyOptions> copy_options_for(const std::string& name, const Checkpoint& checkpoint,
                                            const LlmOptions& options);

// Throws unless it fits. If it has to be quantized and the options allow that, they get the mix.
Placement place_to_fit(const Checkpoint& checkpoint, LlmOptions& options);

}  // namespace taruca
