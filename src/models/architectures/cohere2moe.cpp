// Command A+ and North: Command A's parallel blocks with experts, whose result is averaged with any shared
// one's. The leading dense layers have RoPE even if they have no window.

#include <algorithm>

#include "models/architecture.h"

namespace taruca::architectures::cohere2moe {
namespace {

Input normed_by(const Scope& scope, std::string_view name, const Residual& x) {
    return scope.has_setting("attention.layer_norm_rms_epsilon") ? rms_norm(scope, name, x)
                                                                 : layer_norm(scope, name, x, Bias::optional);
}

ValueId build(const Scope& model) {
    model.assume({{"attention.sliding_window_pattern", 4}, {"taruca.pattern_starts_full", true}});
    const RopeId rope = rotary_embedding(model, Rope::Pairing::adjacent);
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        const Input input = normed_by(layer, "attn_norm", x);
        AttentionOptions heads;
        if (is_windowed(layer) || !layer.has_tensor("ffn_gate_inp")) heads.rope = rope;
        const Branch attended = attention(layer, input, heads);
        const Branch fed =
            feed_forward_or_experts(layer, input, {.renormalize = false, .gating = gating::sigmoid});
        x += sum(scaled(layer, layer.has_tensor("ffn_down_shexp") ? 0.5 : 1, fed), attended);
    }
    return logits(model, normed_by(model, "output_norm", x), model.factor("logit_scale"));
}

// Without layer_types, the period is counted from the first layer after first_k_dense_replace.
void map_windows(const Mapping& model) {
    model.allow_only("prefix_dense_sliding_window_pattern", {1});
    map_sliding_window(model);
    if (model.config().contains("layer_types")) return;
    const int first = model.size("first_k_dense_replace", {.min = 0, .fallback = 0});
    const int period = model.size("sliding_window_pattern", {.fallback = 4});
    model.set_by_layer("attention.sliding_window_pattern", [&](const Mapping& layer) {
        return layer.layer_index() >= first && (layer.layer_index() - first + 1) % period != 0 ? 1 : 0;
    });
}

void map(const Mapping& model) {
    const Settings& config = model.config();
    model.allow_only("expert_selection_fn", {"softmax", "sigmoid"});
    model.allow_only("use_qk_norm", {false});
    model.assume({{"logit_scale", 0.0625},
                  {"layer_norm_eps", 1e-5},
                  {"head_dim", 128},
                  {"num_experts", 8},
                  {"num_experts_per_tok", 2},
                  {"max_position_embeddings", 8192},
                  {"tie_word_embeddings", true}});
    const bool is_centered = !config.contains("rms_norm_eps");
    map_decoder(model, {.epsilon_key = is_centered ? "layer_norm_eps" : "rms_norm_eps",
                        .layer_norm = is_centered,
                        .norms = {{"input_layernorm", "attn_norm"}}});
    map_windows(model);
    model.set_factor("logit_scale", "logit_scale");
    if (model.holds("outer.model_type", {"cohere2_vision"}))
        model.set("logit_scale", 1.0);  // as in transformers
    model.copy_size("feed_forward_length", {"prefix_dense_intermediate_size", "intermediate_size"});
    const bool by_sigmoid = model.holds("expert_selection_fn", {"sigmoid"});
    model.set("expert_gating_func", by_sigmoid ? gating::sigmoid : gating::softmax);
    model.set("expert_weights_norm", !by_sigmoid || config.flag("norm_topk_prob", true));
    const int shared =
        model.copy_size("expert_shared_count", {"num_shared_experts"}, {.min = 0, .fallback = 0});
    if (shared > 0) model.allow_only("shared_expert_combination_strategy", {"average"});
    const std::vector<Mapping> layers = model.layers();
    model.set("leading_dense_block_count",
              std::ranges::find_if_not(layers, is_leading_dense_layer) - layers.begin());
    for (const Mapping& layer : layers) {
        map_attention(layer);
        if (is_leading_dense_layer(layer)) {
            map_feed_forward(layer);
        } else {
            map_experts(layer, model.size("intermediate_size"),
                        {.shared = shared > 0 ? "shared_experts" : ""});
        }
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"cohere2moe", {"cohere2_moe"}, build, map}};
}

}  // namespace taruca::architectures::cohere2moe
