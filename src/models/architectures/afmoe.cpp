// Trinity: a gate on attention, RoPE only in the windowed layers, a norm on each side of both blocks, and
// DeepSeek V3's experts without groups.

#include <cmath>

#include "models/architecture.h"
#include "models/blocks/expert_decoder.h"

namespace taruca::architectures::afmoe {
namespace {

ValueId build(const Scope& model) {
    model.assume({{"attention.sliding_window_pattern", 4},
                  {"embedding_scale", std::sqrt(model.size("embedding_length"))}});
    return expert_decoder(model, {.heads = {.qk_norm = QkNorm::each_head, .gate = AttentionGate::separate},
                                  .rope_only_in_windows = true,
                                  .post_norms = true,
                                  .experts = {.renormalize = true, .gating = gating::sigmoid}});
}

void map(const Mapping& model) {
    // transformers ignores these, and Arcee's code does not.
    model.allow_only("route_norm", {true});
    model.allow_only("score_func", {"sigmoid"});
    model.assume({{"rms_norm_eps", 1e-5},
                  {"head_dim", 128},
                  {"max_position_embeddings", 16384},
                  {"sliding_window", 1024}});
    map_decoder(model, {.norms = {{"input_layernorm", "attn_norm"},
                                  {"post_attention_layernorm", "post_attention_norm"},
                                  {"pre_mlp_layernorm", "ffn_norm"},
                                  {"post_mlp_layernorm", "post_ffw_norm"}}});
    map_sliding_window(model, {.period = model.size("global_attn_every_n_layers", {.fallback = 4})});
    if (!model.config().flag("mup_enabled", false)) model.set("embedding_scale", 1.0);
    model.set("expert_weights_norm", true);
    model.set_factor("expert_weights_scale", "route_scale");
    model.copy_size("expert_shared_count", {"num_shared_experts"}, {.fallback = 2});
    const int dense =
        model.copy_size("leading_dense_block_count", {"num_dense_layers"}, {.min = 0, .fallback = 1});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qk_norm = true});
        layer.rename("self_attn.gate_proj", "attn_gate");
        if (layer.layer_index() < dense) {
            map_feed_forward(layer);
        } else {
            map_experts(
                layer, model.size("moe_intermediate_size"),
                {.router = "router.gate", .selection_bias = "expert_bias", .shared = "shared_experts"});
        }
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"afmoe", {"afmoe"}, build, map}};
}

}  // namespace taruca::architectures::afmoe
