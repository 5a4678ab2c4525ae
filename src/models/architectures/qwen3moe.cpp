// Qwen3 with experts in place of its feed-forward blocks.

#include <algorithm>

#include "models/architecture.h"

namespace taruca::architectures {
namespace {

ValueId build(const Scope& model) {
    const RopeId rope = rotary_embedding(model, Rope::Pairing::half);
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += attention(layer, rms_norm(layer, "attn_norm", x), {.rope = rope, .qk_norm = QkNorm::each_head});
        const Input normed = rms_norm(layer, "ffn_norm", x);
        x += layer.has_tensor("ffn_gate") ? feed_forward(layer, normed)
                                          : experts(layer, normed, {.renormalize = true});
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

bool is_dense(const Mapping& layer) {
    const int index = layer.layer_index();
    return (index + 1) % layer.size("decoder_sparse_step", {.fallback = 1}) != 0 ||
           (layer.config().contains("mlp_only_layers") &&
            std::ranges::count(layer.config().integers("mlp_only_layers"), index) > 0);
}

void map(const Mapping& model) {
    map_decoder(model);
    model.set("expert_weights_norm", model.config().flag("norm_topk_prob", false));
    if (model.config().flag("use_sliding_window", false)) map_sliding_window(model);
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qk_norm = true});
        if (is_dense(layer)) {
            map_feed_forward(layer);
        } else {
            map_experts(layer, model.size("moe_intermediate_size"));
        }
    }
}

}  // namespace

Architecture qwen3moe() {
    return {"qwen3moe", {"qwen3_moe"}, build, map};
}

}  // namespace taruca::architectures
