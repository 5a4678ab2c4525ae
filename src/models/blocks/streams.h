#pragma once

#include <functional>
#include <string>

#include "models/blocks/decoder.h"

// Hyper-connections: hyper_connection.count residual streams side by side. A block reads a mixture of them,
// and its result is added to each with a weight. Both depend on the streams.
namespace taruca {

// Appends a block that takes this input.
using Block = std::function<Branch(const Residual& input)>;

// Each stream starts as a copy.
Residual spread_to_streams(const Scope& model, const Residual& stream);
Residual mean_of_streams(const Scope& scope, const Residual& streams);

// An RMS norm of each stream, whose weights span them all.
Norm stream_norm(const Scope& scope, std::string_view name);

// Qwen's form: the normalised streams, through a low-rank gate for each value. The tensors are NAME_norm,
// NAME_down, NAME_up and, to add, NAME_inject.
Residual read_gated_streams(const Scope& scope, const std::string& name, const Residual& streams);
void add_to_gated_streams(const Scope& layer, const std::string& name, const Residual& streams,
                          const Block& block);
void map_gated_streams(const Mapping& scope, const std::string& from, const std::string& to);

// DeepSeek's form (arXiv 2512.24880), in which the streams also mix with each other, by weights that are
// doubly stochastic. The tensors are NAME_fn, NAME_base and NAME_scale.
Residual read_balanced_streams(const Scope& scope, const std::string& name, const Residual& streams);
void add_to_balanced_streams(const Scope& layer, const std::string& name, const Residual& streams,
                             const Block& block);
void map_balanced_stream_sizes(const Mapping& model);
// `from` and `to` come before "fn", "base" and "scale".
void map_balanced_streams(const Mapping& scope, const std::string& from, const std::string& to);

}  // namespace taruca
