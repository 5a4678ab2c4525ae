// OLMo 2 and 3: each block's result is normalised and not its input, as are whole queries and keys. OLMo 3
// has windowed layers, whose RoPE is not scaled.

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
        x += normed(layer, "post_ffw_norm", feed_forward(layer, {x.value}));
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    const bool has_windows = model.config().text("model_type") == "olmo3";
    model.assume({{"rms_norm_eps", 1e-5}, {"rope_theta", has_windows ? 5e5 : 1e4}});
    map_decoder(model, {.rope = {.by_layer_type = has_windows},
                        .norms = {{"post_attention_layernorm", "post_attention_norm"},
                                  {"post_feedforward_layernorm", "post_ffw_norm"}}});
    if (has_windows) map_sliding_window(model, {.period = 4});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qk_norm = true});
        map_feed_forward(layer);
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"olmo2", {"olmo2", "olmo3"}, build, map}};
}

}  // namespace taruca::architectures::olmo2
