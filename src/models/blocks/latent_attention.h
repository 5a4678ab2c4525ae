#pragma once

#include <optional>

#include "models/blocks/decoder.h"

namespace taruca {

struct LatentOptions {
    std::optional<RopeId> rope;  // of the values after the latent
    double score_scale = 1;      // on top of 1 / sqrt(head size)
    std::optional<QueryTemperature> temperature;
    float norm_epsilon = 1e-6F;  // of the two low-rank norms, where transformers seldom takes the model's
    bool indexed = false;        // see select_positions()
    std::optional<RopeId> indexer_rope;
    bool gated = false;  // the sigmoid of attn_gate multiplies each head's result
};

// RoPE, YaRN's share of the scale and any temperature, as the model's settings give them.
LatentOptions latent_positions(const Scope& model);

// Multi-head latent attention (arXiv 2405.04434). The cache holds one latent and one shared key for each
// position. Keys and values are never expanded: queries go into the latent's space, and results come out.
Branch latent_attention(const Scope& layer, const Input& input, const LatentOptions& options);

// Maps the config's kv_lora_rank and head sizes, over whatever map_decoder() has set.
void map_latent_sizes(const Mapping& model);

// Maps what YaRN's mscale_all_dim adds to map_rope().
void map_latent_positions(const Mapping& model);

void map_latent_attention(const Mapping& layer, const std::string& block = "self_attn",
                          const std::string& output = "o_proj");

}  // namespace taruca
