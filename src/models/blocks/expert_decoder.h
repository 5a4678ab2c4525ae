#pragma once

#include "models/blocks/attention.h"

namespace taruca {

// The whole of a decoder with RMS norms, RoPE by halves, and in some layers experts that are chosen by
// sigmoid. Returns the logits.
ValueId expert_decoder(const Scope& model, const AttentionOptions& heads, bool rope_only_in_windows = false);

}  // namespace taruca
