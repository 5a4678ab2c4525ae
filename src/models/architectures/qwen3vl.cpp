// The text of Qwen3-VL: Qwen3 whose RoPE follows an image's three coordinates, and whose first layers each
// take a further part of an image's rows.

#include "models/architecture.h"

namespace taruca::architectures::qwen3vl {
namespace {

ValueId build(const Scope& model) {
    const RopeId rope = rotary_embedding(model, Rope::Pairing::half, {.interleaved_axes = true});
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += attention(layer, rms_norm(layer, "attn_norm", x), {.rope = rope, .qk_norm = QkNorm::each_head});
        x += feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x), {.renormalize = true});
        add_deep_embedding(layer, x);
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    const bool has_experts = model.config().text("model_type").starts_with("qwen3_vl_moe");
    if (!has_experts) model.assume({{"head_dim", 128}});
    model.assume({{"rope_theta", 5e5},
                  {"max_position_embeddings", 128000},
                  {"mrope_section", Settings::Integers{24, 20, 20}}});
    map_decoder(model);
    if (const char* key = "vision_config.deepstack_visual_indexes"; model.config().contains(key)) {
        model.set("n_deepstack_layers", std::ssize(model.config().integers(key)));
    }
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qk_norm = true});
        if (has_experts && is_sparse_layer(layer)) {
            map_experts(layer, model.size("moe_intermediate_size"),
                        {.inputs_first = true, .squares_as_usual = true});
        } else {
            map_feed_forward(layer);
        }
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"qwen3vl", {"qwen3_vl", "qwen3_vl_text"}, build, map},
            {"qwen3vlmoe", {"qwen3_vl_moe", "qwen3_vl_moe_text"}, build, map}};
}

}  // namespace taruca::architectures::qwen3vl
