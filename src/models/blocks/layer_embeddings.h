#pragma once

#include "models/blocks/decoder.h"

// Per-layer embeddings: each token has a small one for every layer, as in the small Gemma models.
namespace taruca {

// [layers][width]: the mean, at unit variance, of a projection of the embedding and a second look-up.
ValueId embed_for_layers(const Scope& model, const Residual& stream);

// The layer's own part of `all`, gated by a projection of `input`.
Branch layer_embedding(const Scope& layer, ValueId input, ValueId all);

// `table` changes the table that is looked up.
void map_layer_embeddings(const Mapping& model, const Mapping::Transform& table = {});

}  // namespace taruca
