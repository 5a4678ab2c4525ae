// The first GLM-4, and GLM-Edge: Llama with biases on queries, keys and values, and RoPE on half of each
// head.

#include "models/architecture.h"

namespace taruca::architectures::chatglm {
namespace {

void map(const Mapping& model) {
    model.assume({{"rms_norm_eps", 1.5625e-7},
                  {"head_dim", 128},
                  {"num_key_value_heads", 2},
                  {"max_position_embeddings", 131072},
                  {"partial_rotary_factor", 0.5}});
    map_decoder(model, {.rope = {.partial = true}});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qkv_biases = model.config().flag("attention_bias", true)});
        map_feed_forward(layer, {.gate = "", .up = "gate_up_proj"});
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"chatglm", {"glm"}, build_dense<QkNorm::none, Rope::Pairing::adjacent>, map}};
}

}  // namespace taruca::architectures::chatglm
