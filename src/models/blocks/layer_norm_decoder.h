#pragma once

#include "models/blocks/attention.h"
#include "models/blocks/feed_forward.h"

namespace taruca {

struct LayerNormDecoderOptions {
    Rope::Pairing pairing = Rope::Pairing::half;
    FeedForwardOptions feed_forward;
    bool parallel = false;  // both blocks read the stream as the layer found it
    Bias bias = Bias::required;
    bool rope_only_in_windows = false;
};

// The whole of a decoder with LayerNorms and RoPE. In a layer with no ffn_norm the blocks are parallel, and
// share attn_norm unless attention has attn_norm_2. Returns the logits, times any logit_scale.
ValueId layer_norm_decoder(const Scope& model, const LayerNormDecoderOptions& options);

// A feed-forward block with no gate, and the GELU that map_gelu() found, or else the `usual` one.
FeedForwardOptions plain_gelu(const Scope& model, std::string_view usual);

// Notes which GELU the config has, and returns the spellings of all.
std::vector<Settings::Value> map_gelu(const Mapping& model, std::string_view key = "hidden_act");

// For a fused matrix that has, for each key head, its queries, its keys and its values. Puts all the queries
// first, and then all the keys.
Mapping::Transform ungroup_heads(const Mapping& layer);

}  // namespace taruca
