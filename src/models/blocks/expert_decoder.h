#pragma once

#include "models/blocks/attention.h"
#include "models/blocks/experts.h"

namespace taruca {

struct ExpertDecoderOptions {
    AttentionOptions heads;
    bool rope_only_in_windows = false;
    bool post_norms = false;  // each block's result has a norm too
    ExpertsOptions experts = {.renormalize = false, .gating = gating::sigmoid};
};

// The whole of a decoder with RMS norms, RoPE by halves in the layers of any attention.rope_pattern, experts
// in some layers, and any MTP head. Returns the logits.
ValueId expert_decoder(const Scope& model, const ExpertDecoderOptions& options);

}  // namespace taruca
