// Mellum 2: Qwen3 with experts, and windowed layers that have their own RoPE.

#include "models/architecture.h"

namespace taruca::architectures::mellum {
namespace {

ValueId build(const Scope& model) {
    model.assume({{"attention.sliding_window_pattern", 4},
                  {"rope.freq_base_swa", model.number("rope.freq_base", {.max = 1e12})}});
    const RopeId far = rotary_embedding(model, Rope::Pairing::half);
    const RopeId near = rotary_embedding(model, Rope::Pairing::half, {.windowed = true});
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += attention(layer, rms_norm(layer, "attn_norm", x),
                       {.rope = is_windowed(layer) ? near : far, .qk_norm = QkNorm::each_head});
        x += feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x), {.renormalize = true});
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    model.assume({{"num_key_value_heads", 4},
                  {"head_dim", 128},
                  {"sliding_window", 1024},
                  {"max_position_embeddings", 131072}});
    assume_rope(model, {{"full_attention.rope_theta", 5e5}, {"sliding_attention.rope_theta", 1e4}});
    map_decoder(model, {.rope = {.by_layer_type = true}});
    map_sliding_window(model, {.period = 1});
    model.set("expert_weights_norm", model.config().flag("norm_topk_prob", true));
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qk_norm = true});
        if (is_leading_dense_layer(layer)) {
            map_feed_forward(layer);
        } else {
            map_experts(layer, model.size("moe_intermediate_size"));
        }
    }
    model.ignore("mtp.");
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"mellum", {"mellum"}, build, map}};
}

}  // namespace taruca::architectures::mellum
