#pragma once

#include <optional>

#include "models/blocks/decoder.h"

namespace taruca {

// An RMS norm of queries and keys, before RoPE.
enum class QkNorm { none, each_head, whole };

struct AttentionOptions {
    std::optional<RopeId> rope;
    QkNorm qk_norm = QkNorm::none;
};

// Causal grouped-query attention. The layer's settings give its heads and its window, and it applies
// whichever biases the layer has.
Branch attention(const Scope& layer, const Input& input, const AttentionOptions& options);

int key_size(const Scope& scope);

struct AttentionMapping {
    bool qkv_biases = false;  // required whatever the config's attention_bias says
    bool qk_norm = false;
    bool adjacent_pairs = false;  // reorder the rows of Q and K for Rope::Pairing::adjacent
};

void map_attention(const Mapping& layer, const AttentionMapping& options = {});

// Maps the config's sliding_window: none if null, and transformers' 4,096 if absent. Its layer_types say
// which layers use the window; without them, those from `first_layer` on do.
void map_sliding_window(const Mapping& model, int first_layer = 0);

}  // namespace taruca
