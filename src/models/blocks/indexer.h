#pragma once

#include <optional>
#include <string_view>

#include "models/blocks/decoder.h"

// Indexers, which choose what a layer attends to, and the compressed caches that they and attention read.
namespace taruca {

constexpr int max_run = 4096;  // positions that one entry of a compressed cache stands for

// DeepSeek's lightning indexer (arXiv 2512.02556), whose queries come from attention's low-rank ones. With
// attention.indexer.kpool it chooses whole runs of positions. A layer that attention.indexer.types marks with
// 0, or that has no indexer, takes the pass's latest choice. If there is none, it attends to everything.
std::optional<Selection> select_positions(const Scope& layer, const Input& input, const Input& low_rank,
                                          std::optional<RopeId> rope);

// The same kind of indexer, over a compressed cache of its own. It chooses among the entries of another.
Selection select_entries(const Scope& layer, const Input& input, const Input& low_rank, RopeId rope, int run);

// Qwen's, which scores the mean key of each run, and always keeps the positions after the last whole one.
Selection select_runs(const Scope& layer, const Input& input, RopeId rope, int run);

// Adds a cache of this shape, and fills it from the tensors NAME_kv, NAME_gate, NAME_ape and NAME_norm.
CacheId compressed_cache(const Scope& layer, const Input& input, const std::string& name, const Cache& shape,
                         RopeId rope);

// The config's index_n_heads, index_head_dim and index_topk.
void map_indexer_sizes(const Mapping& model);

// For each of the model's own layers, whether it has an indexer, by any of the config's three ways to say so.
Settings::Integers layers_with_indexers(const Mapping& model);

// The tensors of select_positions().
void map_indexer(const Mapping& layer);

}  // namespace taruca
