#pragma once

#include "models/blocks/decoder.h"

// A vast table of n-grams' embeddings, found by hashes. Each residual stream takes as much of them as it
// matches their key, directly and through a dilated convolution. GGUF calls this "ple".
namespace taruca {

// The embeddings for each row, if the model has such a table.
std::optional<ValueId> embed_ngrams(const Scope& model);

// Does nothing unless the layer is among ple.layers.
void add_ngram_memory(const Scope& layer, std::optional<ValueId> ngrams, const Residual& streams);

// Likewise for the config's ple_layer_ids.
void map_ngram_memory(const Mapping& model);

}  // namespace taruca
