// EXAONE 3 is Llama under GPT-2's names. EXAONE 4 normalises each block's result and not its input, and
// if it has windows, only those layers have RoPE.

#include "models/architecture.h"
#include "models/blocks/mtp.h"

namespace taruca::architectures::exaone {
namespace {

ValueId build_fourth(const Scope& model) {
    model.assume({{"attention.sliding_window_pattern", 4}});
    const RopeId rope = rotary_embedding(model, Rope::Pairing::half);
    const bool has_windows = model.size("attention.sliding_window", {.min = 0, .fallback = 0}) != 0;
    const auto build_layer = [=](const Scope& layer, const Residual& x) {
        AttentionOptions options{.qk_norm = QkNorm::each_head};
        if (!has_windows || is_windowed(layer)) options.rope = rope;
        x += normed(layer, "post_attention_norm", attention(layer, {x.value}, options));
        x += normed(layer, "post_ffw_norm", feed_forward(layer, {x.value}));
    };
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) build_layer(layer, x);
    return logits_with_mtp(model, x, build_layer);
}

void map_fourth(const Mapping& model) {
    model.assume({{"rms_norm_eps", 1e-5}, {"num_key_value_heads", 32}});
    const DecoderMapping frame{.norms = {{"post_attention_layernorm", "post_attention_norm"},
                                         {"post_feedforward_layernorm", "post_ffw_norm"}}};
    map_decoder(model, frame);
    // Beside layer_types, the pattern may be a text such as "LLLG".
    const bool needs_period = !model.config().contains("layer_types") && !model.is_null("sliding_window");
    map_sliding_window(model,
                       {.period = needs_period ? model.size("sliding_window_pattern", {.fallback = 4}) : 0});
    map_mtp_head(model, frame, max_layers);
    map_head_windows(model);
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qk_norm = true});
        map_feed_forward(layer);
    }
}

// Some of llama.cpp's converters give the epsilon a LayerNorm's key.
ValueId build_third(const Scope& model) {
    if (const char* key = "attention.layer_norm_epsilon"; model.has_setting(key))
        model.assume({{"attention.layer_norm_rms_epsilon", model.number(key, {.min = 0, .max = 1})}});
    return build_dense<QkNorm::none>(model);
}

void map_third(const Mapping& model) {
    if (model.config().contains("num_layers"))
        model.assume({{"num_hidden_layers", model.size("num_layers")}});
    model.assume({{"rope_theta", 5e5},
                  {"rms_norm_eps", 1e-5},
                  {"num_key_value_heads", 8},
                  {"max_position_embeddings", 4096}});
    const std::string activation_key = model.first_key({"activation_function", "hidden_act"});
    const std::string epsilon_key = model.first_key({"layer_norm_epsilon", "rms_norm_eps"});
    map_decoder(model, {.activation_key = activation_key,
                        .epsilon_key = epsilon_key,
                        .embedding = "wte",
                        .output_norm = {"ln_f", "output_norm"},
                        .norms = {{"ln_1", "attn_norm"}, {"ln_2", "ffn_norm"}}});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.names = {.block = "attn.attention", .output = "out_proj"}});
        map_feed_forward(layer, {.gate = "c_fc_0", .up = "c_fc_1", .down = "c_proj"});
        map_loaded_names(layer, {{"self_attn.q_proj", "attn_q"},
                                 {"self_attn.k_proj", "attn_k"},
                                 {"self_attn.v_proj", "attn_v"},
                                 {"self_attn.o_proj", "attn_output"},
                                 {"mlp.gate_proj", "ffn_gate"},
                                 {"mlp.up_proj", "ffn_up"},
                                 {"mlp.down_proj", "ffn_down"}});
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"exaone", {"exaone"}, build_third, map_third},
            {"exaone4", {"exaone4"}, build_fourth, map_fourth}};
}

}  // namespace taruca::architectures::exaone
