// Command R and Aya: one LayerNorm with no bias feeds both blocks. From Command R7B on, most layers have a
// window, and only those have RoPE.

#include "models/architecture.h"
#include "models/blocks/layer_norm_decoder.h"

namespace taruca::architectures::cohere {
namespace {

ValueId build(const Scope& model) {
    return layer_norm_decoder(model, {.pairing = Rope::Pairing::adjacent, .bias = Bias::optional});
}

ValueId build_windowed(const Scope& model) {
    model.assume({{"attention.sliding_window_pattern", 4}});
    return layer_norm_decoder(
        model, {.pairing = Rope::Pairing::adjacent, .bias = Bias::optional, .rope_only_in_windows = true});
}

void map(const Mapping& model) {
    const bool is_first = model.config().text("model_type") == "cohere";
    model.assume({{"rope_theta", is_first ? 5e5 : 1e4},
                  {"logit_scale", 0.0625},
                  {"layer_norm_eps", 1e-5},
                  {"max_position_embeddings", 8192},
                  {"tie_word_embeddings", true}});
    map_decoder(
        model,
        {.epsilon_key = "layer_norm_eps", .layer_norm = true, .norms = {{"input_layernorm", "attn_norm"}}});
    model.set_factor("logit_scale", "logit_scale");
    if (model.holds("outer.model_type", {"cohere2_vision"}))
        model.set("logit_scale", 1.0);  // as in transformers
    if (!is_first)
        map_sliding_window(model, {.period = model.size("sliding_window_pattern", {.fallback = 4})});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qk_norm = is_first && model.config().flag("use_qk_norm", false)});
        map_feed_forward(layer);
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"command-r", {"cohere"}, build, map}, {"cohere2", {"cohere2"}, build_windowed, map}};
}

}  // namespace taruca::architectures::cohere
