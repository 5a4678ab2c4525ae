#pragma once

#include "models/mapping.h"
#include "models/scope.h"

// What follows the layers of a model for embeddings. See EmbeddingTask.
namespace taruca {

// Ends the model's pass with each row's hidden state, where a decoder has logits().
ValueId hidden_states(const Scope& model, const Input& input);

// Once that pass is finished, adds one for the dense layers or the reranker's head, if the model has any.
void add_embedding_head(const Scope& model);

// Whether config.json describes a cross-encoder, and whether the folder is any model for embeddings.
bool classifies_sequences(const Mapping& model);
bool folder_embeds(const Mapping& model);

// After an architecture's own mapping: the pooling, and the settings that llama.cpp wants beside a head.
void map_embedding_head(Conversion& conversion);

}  // namespace taruca
