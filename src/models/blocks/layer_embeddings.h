#pragma once

#include "models/blocks/decoder.h"

// Per-layer embeddings: each token has a small one for every layer, as in the small Gemma models.
namespace taruca {

// [layers][width]: the mean, at unit variance, of a projection of the embedding and a second look-up.
ValueId embed_for_layers(const Scope& model, const Residual& stream);

// Has a ready-made row, which has no token to look up, take the embeddings of token 0.
void pad_given_rows(const Scope& model, ValueId all);

// The layer's own part of `all`, gated by a projection of `input`.
Branch layer_embedding(const Scope& layer, ValueId input, ValueId all);

// `table` changes the table that is looked up.
void map_layer_embeddings(const Mapping& model, const Mapping::Transform& table = {});

}  // namespace taruca
