// Phi-1 to Phi-2: one LayerNorm feeds both blocks, with GELU, no gate, and RoPE on part of each head.

#include "models/architecture.h"
#include "models/blocks/layer_norm_decoder.h"

namespace taruca::architectures::phi2 {
namespace {

ValueId build(const Scope& model) {
    return layer_norm_decoder(model, {.feed_forward = plain_gelu(model, "gelu_new")});
}

void map(const Mapping& model) {
    model.allow_only("qk_layernorm", {false});
    model.assume({{"layer_norm_eps", 1e-5}, {"partial_rotary_factor", 0.5}});
    map_decoder(model, {.activations = map_gelu(model),
                        .epsilon_key = "layer_norm_eps",
                        .layer_norm = true,
                        .rope = {.partial = true},
                        .output_norm = {"final_layernorm", "output_norm"},
                        .norms = {{"input_layernorm", "attn_norm"}}});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.names = {.output = "dense"}});
        map_feed_forward(layer, {.gate = "", .up = "fc1", .down = "fc2"});
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"phi2", {"phi"}, build, map}};
}

}  // namespace taruca::architectures::phi2
