#pragma once

#include "models/blocks/attention.h"
#include "models/blocks/feed_forward.h"

namespace taruca {

// The whole of an encoder like BERT, whose LayerNorms follow the residual adds. Without RoPE, it has learned
// positions. A layer may have experts. Returns hidden_states().
ValueId post_norm_encoder(const Scope& model, const AttentionOptions& attention_options,
                          const FeedForwardOptions& feed_forward_options);

// Maps a bias that is added once to the sum of a layer's experts. It becomes a setting, since llama.cpp would
// refuse a file with the tensor.
void map_experts_bias(const Mapping& layer, std::string_view from);

}  // namespace taruca
