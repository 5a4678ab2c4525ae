#pragma once

#include "models/mapping.h"
#include "models/scope.h"

namespace taruca {

// The model's rotary embedding, with its linear or YaRN scaling and its rope_freqs divisors.
// No file stores the pairing: it follows from the architecture.
RopeId rotary_embedding(const Scope& model, Rope::Pairing pairing);

// Maps rope_parameters, or the older rope_scaling and rope_theta, once the head size is set.
void map_rope(const Mapping& model, double default_base);

}  // namespace taruca
