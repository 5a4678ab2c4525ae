// Mellum 2: Qwen3 with experts, and windowed layers that have their own RoPE.

#include "models/architecture.h"
#include "models/blocks/mtp.h"

namespace taruca::architectures::mellum {
namespace {

ValueId build(const Scope& model) {
    model.assume({{"attention.sliding_window_pattern", 4},
                  {"rope.freq_base_swa", model.number("rope.freq_base", {.max = 1e12})}});
    const RopeId far = rotary_embedding(model, Rope::Pairing::half);
    const RopeId near = rotary_embedding(model, Rope::Pairing::half, {.windowed = true});
    const auto build_layer = [=](const Scope& layer, const Residual& x) {
        x += attention(layer, rms_norm(layer, "attn_norm", x),
                       {.rope = is_windowed(layer) ? near : far, .qk_norm = QkNorm::each_head});
        x += feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x), {.renormalize = true});
    };
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) build_layer(layer, x);
    return logits_with_mtp(model, x, build_layer);
}

// The MTP block has experts, and a window unless the config says otherwise.
void map_head(const Mapping& model) {
    const Mapping block = model.layer(model.size_set("block_count"));
    Settings::Integers windowed = layers_of_type(model, "sliding_attention", {.period = 1});
    const char* key = "mtp_layer_types";
    const bool is_full =
        model.config().contains(key) && model.config().texts(key) == Settings::Texts{"full_attention"};
    windowed.push_back(is_full ? 0 : 1);
    model.set("attention.sliding_window_pattern", windowed);
    map_mtp_head(model);
    map_attention(block, {.qk_norm = true});
    map_experts(block, model.size("moe_intermediate_size"));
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
        map_feed_forward_or_experts(layer);
    }
    if (model.has("mtp.fc.weight") && model.has("mtp.layers.0.mlp.gate.weight")) map_head(model);
    model.ignore("mtp.");
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"mellum", {"mellum"}, build, map}};
}

}  // namespace taruca::architectures::mellum
