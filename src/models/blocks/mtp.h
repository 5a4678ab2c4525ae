#pragma once

#include <functional>

#include "models/blocks/decoder.h"

// Multi-token prediction (arXiv 2412.19437, section 2.2): blocks after the model's last layer. Each takes a
// token and the state from the position before it, and predicts the next token. See docs/internals/engine.md.
namespace taruca {

// Marks a head that llama.cpp has no names for, so that it would refuse the model's file.
constexpr const char* folder_only_head_key = "taruca.folder_only_head";

// Appends one layer, of the model or of its head.
using LayerBuilder = std::function<void(const Scope& layer, const Residual& stream)>;

// Which state the model and each block hand on.
enum class HandedState { after_norm, before_norm };

// The final norm and the logits. If the options ask for the head, each of its blocks then becomes a pass.
ValueId logits_with_mtp(const Scope& model, const Residual& stream, const LayerBuilder& build_layer,
                        HandedState state = HandedState::after_norm);

// From several residual streams to the output matrix's input, by the tensors of the model or of a block.
using StreamReader = std::function<Input(const Scope& owner, bool is_block, const Residual& streams)>;

// Likewise for a model with several streams, which it hands on whole. A block joins each with the token.
ValueId logits_of_streams(const Scope& model, const Residual& streams, const LayerBuilder& build_layer,
                          const StreamReader& read);

// Gives block `index` its nextn.eh_proj, from a folder that has the halves for the token and for the state
// apart.
void map_split_join(const Mapping& model, int index, const std::string& token, const std::string& state);

// Call this after map_decoder(). It maps what a head has beyond a layer's blocks, and adds the head to
// block_count, so that Mapping::layers() includes it. Of the blocks under "mtp.", it takes so many at most.
void map_mtp_head(const Mapping& model, const DecoderMapping& options = {}, int separate_blocks = 1);

}  // namespace taruca
