// Nemotron-4 and Minitron: LayerNorm, a squared ReLU with no gate, and RoPE on half of each head.

#include "models/architecture.h"
#include "models/blocks/layer_norm_decoder.h"

namespace taruca::architectures::nemotron {
namespace {

ValueId build(const Scope& model) {
    return layer_norm_decoder(model,
                              {.feed_forward = {.activation = {Function::relu_squared}, .gated = false}});
}

Tensor plus_one_but_biases(const Tensor& tensor) {
    return tensor.name.ends_with(".bias") ? tensor : plus_one(tensor);
}

void map(const Mapping& model) {
    model.assume({{"norm_eps", 1e-5}, {"partial_rotary_factor", 0.5}, {"max_position_embeddings", 4096}});
    map_decoder(model, {.activations = {"relu2"},
                        .epsilon_key = "norm_eps",
                        .layer_norm = true,
                        .rope = {.partial = true},
                        .norm_transform = plus_one_but_biases});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer);
        map_feed_forward(layer, {.gate = ""});
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"nemotron", {"nemotron"}, build, map}};
}

}  // namespace taruca::architectures::nemotron
