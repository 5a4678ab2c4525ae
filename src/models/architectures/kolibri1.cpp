// Kolibri 1: RoPE only in the windowed layers, a norm on each side of both blocks, and experts that are
// chosen by their logits plus a bias, beside a shared one.

#include "models/architecture.h"
#include "models/blocks/expert_decoder.h"

namespace taruca::architectures::kolibri1 {
namespace {

ValueId build(const Scope& model) {
    return expert_decoder(
        model, {.heads = {.qk_norm = QkNorm::each_head},
                .rope_only_in_windows = model.has_setting("attention.sliding_window"),
                .post_norms = true,
                .experts = {.renormalize = false, .gating = gating::sigmoid, .bias_on_logits = true}});
}

void map(const Mapping& model) {
    model.assume({{"num_key_value_heads", 4},
                  {"head_dim", 128},
                  {"max_position_embeddings", 262144},
                  {"sliding_window", 513}});
    map_decoder(model, {.norms = {{"input_layernorm", "attn_norm"},
                                  {"post_attn_norm", "post_attention_norm"},
                                  {"post_attention_layernorm", "ffn_norm"},
                                  {"post_ffn_norm", "post_ffw_norm"}}});
    map_sliding_window(model, {.period = 5});
    const int width = model.copy_size("feed_forward_length", {"moe_intermediate_size"});
    model.set("expert_gating_func", gating::sigmoid);
    model.set("expert_weights_norm", model.config().flag("norm_topk_prob", false));
    model.set("expert_shared_count", 1);
    model.copy_size("expert_shared_feed_forward_length", {"shared_expert_intermediate_size"},
                    {.fallback = 512});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qk_norm = true});
        map_experts(layer, width, {.shared = "shared_experts"});
        layer.move("moe.router.expert_bias", "exp_probs_b.bias");
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"kolibri1", {"kolibri1"}, build, map}};
}

}  // namespace taruca::architectures::kolibri1
