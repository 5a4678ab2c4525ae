// StarCoder 2: LayerNorm, biases everywhere, and GELU with no gate.

#include "models/architecture.h"
#include "models/blocks/layer_norm_decoder.h"

namespace taruca::architectures::starcoder2 {
namespace {

ValueId build(const Scope& model) {
    return layer_norm_decoder(model, {.feed_forward = plain_gelu(model, "gelu_new")});
}

void map(const Mapping& model) {
    model.assume({{"num_key_value_heads", 2},
                  {"norm_epsilon", 1e-5},
                  {"max_position_embeddings", 4096},
                  {"tie_word_embeddings", true}});
    map_decoder(model, {.activations = map_gelu(model), .epsilon_key = "norm_epsilon", .layer_norm = true});
    if (model.config().contains("sliding_window")) map_sliding_window(model);
    for (const Mapping& layer : model.layers()) {
        map_attention(layer);
        map_feed_forward(layer, {.gate = "", .up = "c_fc", .down = "c_proj"});
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"starcoder2", {"starcoder2"}, build, map}};
}

}  // namespace taruca::architectures::starcoder2
