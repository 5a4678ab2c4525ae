#pragma once

#include <string_view>

#include "models/blocks/decoder.h"

namespace taruca {

struct FeedForwardOptions {
    Activation activation;
    bool gated = true;
    bool shared_expert = false;  // the tensors' names end in _shexp
};

// down(activation(gate(input), up(input))). Where there is no ffn_gate, it is the first half of ffn_up.
// Applies the layer's swiglu_clamp_shexp.
Branch feed_forward(const Scope& layer, const Input& input, const FeedForwardOptions& options = {});

// The function that a setting names as transformers does, such as "gelu".
Function named_function(const Scope& scope, std::string_view key, std::string_view fallback);

// The activation with its result and its `up` limited by the setting `key`, unless that is absent or 0.
Activation clamped(const Scope& layer, std::string_view key, Activation activation);

// SiLU of a gate that is limited first, by the setting swiglu_clamp_exp. clamped() then limits only `up`.
Activation clamped_before_silu(const Scope& layer);

// Maps the config's swiglu_limit for every layer.
void map_clamps(const Mapping& model);

// A family's names for the block and its matrices.
struct FeedForwardNames {
    std::string_view block = "mlp";
    std::string_view gate = "gate_proj";  // empty if there is none, or if `up` holds both
    std::string_view up = "up_proj";
    std::string_view down = "down_proj";
};

void map_feed_forward(const Mapping& layer, const FeedForwardNames& names = {});

// The width follows from the tensors.
void map_shared_expert(const Mapping& layer, const FeedForwardNames& names);

// Maps a matrix that holds `width` rows of the gate and then as many of up, to ffn_gate and ffn_up.
void map_gate_and_up(const Mapping& layer, std::string_view from, int width, std::string_view suffix = "");

}  // namespace taruca
