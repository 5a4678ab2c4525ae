// K-EXAONE: EXAONE 4's attention with a norm before it, and DeepSeek V3's experts.

#include "models/architecture.h"
#include "models/blocks/expert_decoder.h"
#include "models/blocks/mtp.h"

namespace taruca::architectures::exaone_moe {
namespace {

ValueId build(const Scope& model) {
    model.assume({{"attention.sliding_window_pattern", 4}});
    return expert_decoder(model, {.heads = {.qk_norm = QkNorm::each_head},
                                  .rope_only_in_windows = model.has_setting("attention.sliding_window")});
}

// transformers ignores these lists, and LG's code does not.
void require_layers_alike(const Mapping& layer) {
    if (layer.number("swiglu_limits", {.min = 0, .fallback = 0}) != 0) layer.forbid("swiglu_limits");
    const int window = layer.size("sliding_windows", {.min = 0, .fallback = 0});
    if (window != 0 && window != layer.size("sliding_window", {.fallback = 4096}))
        layer.forbid("sliding_windows");
}

void map(const Mapping& model) {
    model.assume({{"rms_norm_eps", 1e-5},
                  {"num_key_value_heads", 32},
                  {"first_k_dense_replace", 1},
                  {"num_shared_experts", 1},
                  {"routed_scaling_factor", 2.5},
                  {"norm_topk_prob", true}});
    model.allow_only("scoring_func", {"sigmoid"});
    map_decoder(model);
    // Beside layer_types, the pattern may be a text such as "LLLG".
    const bool needs_period = !model.config().contains("layer_types") && !model.is_null("sliding_window");
    map_sliding_window(model,
                       {.period = needs_period ? model.size("sliding_window_pattern", {.fallback = 4}) : 0});
    map_routing(model, gating::sigmoid);
    model.set("expert_shared_feed_forward_length",
              int64_t{model.size("moe_intermediate_size")} * model.size("num_shared_experts"));
    for (const Mapping& layer : model.layers()) require_layers_alike(layer);
    map_mtp_head(model, {}, max_layers);
    map_head_windows(model);
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qk_norm = true});
        if (layer.layer_index() >= model.size("num_hidden_layers")) {
            map_feed_forward(layer);
            continue;
        }
        const bool is_in_router = layer.has("mlp.gate.e_score_correction_bias");
        map_feed_forward_or_experts(layer, {.selection_bias = is_in_router ? "gate.e_score_correction_bias"
                                                                           : "e_score_correction_bias",
                                            .shared = "shared_experts"});
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"exaone-moe", {"exaone_moe"}, build, map}};
}

}  // namespace taruca::architectures::exaone_moe
