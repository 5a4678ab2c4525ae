// Qwen 1.5 and 2 with experts, beside a shared one that has a gate.

#include "models/architecture.h"

namespace taruca::architectures::qwen2moe {
namespace {

ValueId build(const Scope& model) {
    const RopeId rope = rotary_embedding(model, Rope::Pairing::half);
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += attention(layer, rms_norm(layer, "attn_norm", x), {.rope = rope});
        x += feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x), {.renormalize = false});
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    model.allow_only("use_sliding_window", {false});
    model.assume({{"num_key_value_heads", 16}, {"max_position_embeddings", 32768}});
    map_decoder(model);
    layers_of_type(model, "full_attention", {});  // for its error
    model.set("expert_weights_norm", model.config().flag("norm_topk_prob", false));
    model.copy_size("expert_shared_feed_forward_length", {"shared_expert_intermediate_size"});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qkv_biases = model.config().flag("qkv_bias", true)});
        if (is_sparse_layer(layer)) {
            map_experts(layer, model.size("moe_intermediate_size"),
                        {.shared = "shared_expert", .shared_gate = "shared_expert_gate"});
        } else {
            map_feed_forward(layer);
        }
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"qwen2moe", {"qwen2_moe"}, build, map}};
}

}  // namespace taruca::architectures::qwen2moe
