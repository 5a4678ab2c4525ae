// dots.llm1: Qwen3's attention, and DeepSeek V3's experts.

#include "models/architecture.h"

namespace taruca::architectures::dots1 {
namespace {

ValueId build(const Scope& model) {
    const RopeId rope = rotary_embedding(model, Rope::Pairing::half);
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += attention(layer, rms_norm(layer, "attn_norm", x), {.rope = rope, .qk_norm = QkNorm::each_head});
        x += feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x),
                                     {.renormalize = false, .gating = gating::sigmoid});
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    model.assume({{"num_key_value_heads", 32}, {"topk_group", 1}});
    model.allow_only("scoring_func", {"sigmoid", "noaux_tc"});
    map_decoder(model);
    map_routing(model, gating::sigmoid);
    map_sliding_window(model, {.first_layer = model.size("max_window_layers", {.min = 0, .fallback = 62})});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qk_norm = true});
        if (is_leading_dense_layer(layer)) {
            map_feed_forward(layer);
        } else {
            map_experts(layer, model.size("moe_intermediate_size"),
                        {.selection_bias = "gate.e_score_correction_bias", .shared = "shared_experts"});
        }
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"dots1", {"dots1"}, build, map}};
}

}  // namespace taruca::architectures::dots1
