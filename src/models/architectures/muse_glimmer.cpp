// Muse Glimmer: a norm on each side of both blocks, gated attention, and RoPE only in the windowed layers.

#include <algorithm>

#include "models/architecture.h"

namespace taruca::architectures::muse_glimmer {
namespace {

ValueId build(const Scope& model) {
    model.assume({{"attention.sliding_window_pattern", 4}});
    const RopeId rope = rotary_embedding(model, Rope::Pairing::adjacent);
    const double epsilon = model.number("taruca.post_norm_epsilon", {.min = 0, .max = 1, .fallback = 1e-8});
    const char* rope_pattern = model.has_setting("attention.rope_pattern")
                                   ? "attention.rope_pattern"
                                   : "attention.sliding_window_pattern";
    Residual x = embed(model);
    model.append(Combine{{x.value, model.unweighted_norm(model.plan().width(x.value))}, x.value});
    for (const Scope& layer : model.layers()) {
        AttentionOptions options{.qk_norm = QkNorm::each_head, .gate = AttentionGate::separate};
        if (follows_pattern(layer, rope_pattern)) options.rope = rope;
        x += normed(layer, "post_attention_norm", attention(layer, rms_norm(layer, "attn_norm", x), options),
                    epsilon);
        x += normed(layer, "post_ffw_norm", feed_forward(layer, rms_norm(layer, "ffn_norm", x)), epsilon);
    }
    return logits(model, rms_norm(model, "output_norm", x), model.factor("logit_scale"));
}

void map(const Mapping& model) {
    model.assume({{"num_key_value_heads", 2},
                  {"head_dim", 128},
                  {"max_position_embeddings", 131072},
                  {"rms_norm_eps", 1e-5},
                  {"sliding_window", 2048},
                  {"final_logit_softcapping", 20},
                  {"output_multiplier", 0.19611613513818404}});
    map_decoder(model, {.activation_key = "hidden_activation", .norms = {}});
    model.set_factor("final_logit_softcapping", "final_logit_softcapping");
    model.set_factor("logit_scale", "output_multiplier");
    model.set("taruca.post_norm_epsilon",
              model.number("post_norm_eps", {.min = 0, .max = 1, .fallback = 1e-8}));
    const auto is_usually_near = [count = model.size_set("block_count")](const Mapping& layer) {
        return (count - 1 - layer.layer_index()) % 4 != 0 ? 1 : 0;
    };
    map_sliding_window(model);
    if (!model.config().contains("layer_types"))
        model.set_by_layer("attention.sliding_window_pattern", is_usually_near);
    // transformers asks of a layer's own base only whether it is 0.
    model.set_by_layer("attention.rope_pattern", [&](const Mapping& layer) {
        return layer.number("layer_rope_theta",
                            {.min = 0, .max = 1e12, .fallback = is_usually_near(layer)}) != 0
                   ? 1
                   : 0;
    });
    const int head_size = model.size_set("attention.key_length");
    const auto filled = [&](double value) {
        return tensor_from_floats("", {head_size}, std::vector(head_size, static_cast<float>(value)));
    };
    for (const Mapping& layer : model.layers()) {
        map_norms(layer, {.norms = sandwich_norms(), .norm_transform = plus_one});
        map_attention(layer, {.reorder_for = Rope::Pairing::adjacent});
        layer.rename("self_attn.gate_proj", "attn_gate");
        layer.put("attn_q_norm.weight",
                  filled(model.number("qk_scale_factor", {.min = 0, .fallback = 3.87})));
        layer.put("attn_k_norm.weight", filled(1));
        map_feed_forward(layer);
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"muse-glimmer", {"muse_glimmer", "muse_glimmer_text"}, build, map}};
}

}  // namespace taruca::architectures::muse_glimmer
