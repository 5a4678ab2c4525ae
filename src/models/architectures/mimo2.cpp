// MiMo-V2: most layers have a short window, sinks, twice the key heads and a RoPE of their own. Values are
// narrower than keys, and have a factor.

#include "models/architecture.h"
#include "models/blocks/mtp.h"

namespace taruca::architectures::mimo2 {
namespace {

ValueId build(const Scope& model) {
    model.assume({{"rope.dimension_count_swa", model.size("rope.dimension_count")}});
    const RopeId far = rotary_embedding(model, Rope::Pairing::half);
    const RopeId near = rotary_embedding(model, Rope::Pairing::half, {.windowed = true});
    const auto build_layer = [=](const Scope& layer, const Residual& x) {
        x += scaled(
            layer, layer.factor("attention.value_scale"),
            attention(layer, rms_norm(layer, "attn_norm", x),
                      {.rope = is_windowed(layer) ? near : far, .sinks = layer.has_tensor("attn_sinks")}));
        x += feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x),
                                     {.renormalize = true, .gating = gating::sigmoid});
    };
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) build_layer(layer, x);
    return logits_with_mtp(model, x, build_layer, HandedState::before_norm);
}

// The published config has keys of its own, whose values are transformers' defaults.
void assume_defaults(const Mapping& model) {
    const double share = model.number("partial_rotary_factor", {.min = 0, .max = 1, .fallback = 0.334});
    const auto base = [&](const char* key, double usual) {
        return model.number(key, {.max = 1e30, .fallback = usual});
    };
    model.assume({{"rms_norm_eps", model.number("layernorm_epsilon", {.min = 0, .fallback = 1e-5})},
                  {"rope_parameters.full_attention.rope_theta", base("rope_theta", 5e6)},
                  {"rope_parameters.full_attention.partial_rotary_factor", share},
                  {"rope_parameters.sliding_attention.rope_theta", base("swa_rope_theta", 1e4)},
                  {"rope_parameters.sliding_attention.partial_rotary_factor", share},
                  {"num_key_value_heads", 4},
                  {"head_dim", 192},
                  {"v_head_dim", 128},
                  {"attention_value_scale", 0.707},
                  {"first_k_dense_replace", 1},
                  {"max_position_embeddings", 131072}});
}

// `windowed` has the flags of any layer_types. The blocks of the head all have the window.
void map_windows(const Mapping& model, Settings::Integers windowed) {
    const int count = model.size("num_hidden_layers");
    windowed.resize(model.size_set("block_count"), 1);
    for (int index = 0; index < count && !model.config().contains("layer_types"); ++index) {
        const int usual = index == 0 || index % 6 == 5 ? 0 : 1;
        windowed[index] =
            model.layer(index).size("hybrid_layer_pattern", {.min = 0, .max = 1, .fallback = usual});
    }
    model.set("attention.sliding_window_pattern", windowed);
    // That size leaves out the query's own position.
    model.set("attention.sliding_window", model.config().contains("sliding_window_size")
                                              ? model.size("sliding_window_size") + 1
                                              : model.size("sliding_window", {.fallback = 129}));
    const int far = model.size("num_key_value_heads");
    const int near = model.size("swa_num_key_value_heads", {.fallback = 2 * far});
    model.set_by_layer("attention.head_count_kv",
                       [&](const Mapping& layer) { return windowed[layer.layer_index()] != 0 ? near : far; });
}

void map(const Mapping& model) {
    assume_defaults(model);
    model.allow_only("scoring_func", {"sigmoid"});
    map_decoder(model, {.rope = {.partial = true, .by_layer_type = true}});
    const int count = model.size_set("block_count");
    Settings::Integers windowed = layers_of_type(model, "sliding_attention", {});
    for (int block = 0; model.has(fmt::format("mtp.layers.{}.eh_proj.weight", block)); ++block)
        model.locate_layer(count + block, fmt::format("mtp.layers.{}.", block));
    map_mtp_head(model, {.norms = {{"input_layernorm", "attn_norm"},
                                   {"pre_mlp_layernorm", "ffn_norm"},
                                   {"final_layernorm", "layer_output_norm"}}});
    map_windows(model, std::move(windowed));
    model.copy_size("attention.value_length", {"v_head_dim"});
    model.set_factor("attention.value_scale", "attention_value_scale");
    map_routing(model, gating::sigmoid);
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qkv_biases = model.config().flag("attention_bias", false)});
        if (layer.has("self_attn.attention_sink_bias"))
            layer.move("self_attn.attention_sink_bias", "attn_sinks.weight");
        if (layer.layer_index() >= count) {
            map_feed_forward(layer);
        } else {
            map_feed_forward_or_experts(layer, {.selection_bias = "gate.e_score_correction_bias"});
        }
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"mimo2", {"mimo_v2_flash"}, build, map}};
}

}  // namespace taruca::architectures::mimo2
