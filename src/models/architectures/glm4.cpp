// GLM-4, GLM-Z1, and the text of GLM-4.1V and GLM-OCR: a norm on each side of both blocks, and RoPE on half
// of each head.

#include "models/architecture.h"

namespace taruca::architectures::glm4 {
namespace {

ValueId build(const Scope& model) {
    const RopeId rope =
        rotary_embedding(model, has_several_axes(model) ? Rope::Pairing::half : Rope::Pairing::adjacent);
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += normed(layer, "post_attention_norm",
                    attention(layer, rms_norm(layer, "attn_norm", x), {.rope = rope}));
        x += normed(layer, "post_ffw_norm", feed_forward(layer, rms_norm(layer, "ffn_norm", x)));
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    const bool has_vision = model.config().text("model_type") != "glm4";
    if (model.config().text("model_type").starts_with("glm_ocr"))
        model.assume({{"attention_bias", false}, {"num_key_value_heads", 8}});
    if (has_vision) {
        model.assume({{"rms_norm_eps", 1e-5}, {"mrope_section", Settings::Integers{8, 12, 12}}});
    } else {
        model.assume({{"rms_norm_eps", 1.5625e-7}, {"head_dim", 128}, {"partial_rotary_factor", 0.5}});
        model.forbid(rope_key(model, "mrope_section"));
    }
    map_decoder(model, {.rope = {.partial = true},
                        .norms = {{"input_layernorm", "attn_norm"},
                                  {"post_self_attn_layernorm", "post_attention_norm"},
                                  {"post_attention_layernorm", "ffn_norm"},
                                  {"post_mlp_layernorm", "post_ffw_norm"}}});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qkv_biases = model.config().flag("attention_bias", true),
                              .reorder_for = has_vision ? std::optional(Rope::Pairing::half) : std::nullopt});
        map_feed_forward(layer, {.gate = "", .up = "gate_up_proj"});
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"glm4", {"glm4", "glm4v", "glm4v_text", "glm_ocr", "glm_ocr_text"}, build, map}};
}

}  // namespace taruca::architectures::glm4
