#pragma once

#include "models/blocks/decoder.h"

namespace taruca {

// A selective state space with one decay for each head: the mixer of Mamba-2 (arXiv 2405.21060).
Branch state_space(const Scope& layer, const Input& input);

// Maps the tensors under "mixer.", once ssm.group_count and ssm.inner_size are set.
void map_state_space(const Mapping& layer);

}  // namespace taruca
