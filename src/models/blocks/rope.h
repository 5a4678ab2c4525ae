#pragma once

#include <optional>

#include "models/mapping.h"
#include "models/scope.h"

namespace taruca {

struct RopeOptions {
    bool windowed = false;  // for windowed layers with RoPE of their own: the _swa keys, and no scaling
    std::optional<int> head_size;   // the most values that may turn; by default the keys' size
    std::optional<int> rotated;     // in place of rope.dimension_count
    int first = 0;                  // of a head's values that turn
    double magnitude = 1;           // multiplies the one that the settings give
    bool interleaved_axes = false;  // the pairs of rope.dimension_sections take turns, and do not lie in runs
    std::string_view base_key = "rope.freq_base";
};

// The model's rotary embedding, with its linear, YaRN or LongRoPE scaling, its rope_freqs divisors and its
// M-RoPE sections. No file stores the pairing: it follows from the architecture.
RopeId rotary_embedding(const Scope& model, Rope::Pairing pairing, const RopeOptions& options = {});

// 1 + 0.1 * strength * ln(factor) if the model uses YaRN, and otherwise 1. rotary_embedding() applies it with
// a strength of 1.
double yarn_magnitude(const Scope& model, double strength);

// The context before any scaling.
int original_context(const Scope& model);

// Whether rope.dimension_sections give pairs to more than one of a row's coordinates.
bool has_several_axes(const Scope& model);

struct RopeMapping {
    bool partial = false;  // the family honours partial_rotary_factor
    bool by_layer_type =
        false;  // windowed layers have their own, unscaled; the base may be rope_local_base_freq
    std::optional<int> head_size;  // by default the keys' size
    bool alpha = false;            // the type "dynamic" with an alpha only raises the base
};

// Maps rope_parameters, or the older rope_scaling and rope_theta, once the head size and the context are set.
void map_rope(const Mapping& model, const RopeMapping& options = {});

// 1 or 0, by the config's no_rope_layers or else its no_rope_layer_interval.
int64_t has_rope(const Mapping& layer);

// Fields of rope_parameters, for a config that says nothing of RoPE's type.
void assume_rope(const Mapping& model, const Settings::Map& fields);

// Where the config keeps a field of RoPE's, or would.
std::string rope_key(const Mapping& model, std::string_view field);

}  // namespace taruca
