// OLMo 2 and 3: each block's result is normalised and not its input, as are whole queries and keys. OLMo 3
// has windowed layers, whose RoPE is not scaled. FlexOlmo has experts.

#include "models/architecture.h"

namespace taruca::architectures::olmo2 {
namespace {

ValueId build(const Scope& model) {
    model.assume({{"attention.sliding_window_pattern", 4},
                  {"rope.freq_base_swa", model.number("rope.freq_base", {.max = 1e12})}});
    const RopeId far = rotary_embedding(model, Rope::Pairing::half);
    const RopeId near = rotary_embedding(model, Rope::Pairing::half, {.windowed = true});
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += normed(
            layer, "post_attention_norm",
            attention(layer, {x.value}, {.rope = is_windowed(layer) ? near : far, .qk_norm = QkNorm::whole}));
        x +=
            normed(layer, "post_ffw_norm", feed_forward_or_experts(layer, {x.value}, {.renormalize = false}));
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    const std::string_view type = model.config().text("model_type");
    const bool has_windows = type == "olmo3";
    const bool has_experts = type == "flex_olmo";
    model.assume({{"rms_norm_eps", has_experts ? 1e-6 : 1e-5}, {"rope_theta", type == "olmo2" ? 1e4 : 5e5}});
    if (has_experts) model.set("expert_weights_norm", model.config().flag("norm_topk_prob", false));
    map_decoder(model, {.rope = {.by_layer_type = has_windows},
                        .norms = {{"post_attention_layernorm", "post_attention_norm"},
                                  {"post_feedforward_layernorm", "post_ffw_norm"}}});
    if (has_windows) map_sliding_window(model, {.period = 4});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qk_norm = true});
        if (has_experts) {
            map_experts(layer, model.size("intermediate_size"));
        } else {
            map_feed_forward(layer);
        }
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"olmo2", {"olmo2", "olmo3"}, build, map}, {"flex_olmo", {"flex_olmo"}, build, map}};
}

}  // namespace taruca::architectures::olmo2
