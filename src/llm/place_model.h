#pragma once

#include <optional>
#include <string>

#include "llm/options.h"
#include "runtime/placement.h"

namespace taruca {

// For a model that has just been opened, so that its stamp is that of the files which are open. Nothing if
// it cannot come to be quantized, or the options or the user's folders allow no copy.
std::optional<CopyOptions> copy_options_for(const std::string& name, const Checkpoint& checkpoint,
                                            const LlmOptions& options);

// The mix that place_to_fit() would try to keep to, or "".
std::string remembered_mix(const std::optional<CopyOptions>& copy, const LlmOptions& options);

// Throws unless it fits. If it has to be quantized and the options allow that, they get the mix.
Placement place_to_fit(const Checkpoint& checkpoint, LlmOptions& options);

}  // namespace taruca
