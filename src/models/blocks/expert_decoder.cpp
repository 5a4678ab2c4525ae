#include "models/blocks/expert_decoder.h"

#include "models/blocks/experts.h"

namespace taruca {

ValueId expert_decoder(const Scope& model, const AttentionOptions& heads, bool rope_only_in_windows) {
    const RopeId rope = rotary_embedding(model, Rope::Pairing::half);
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        AttentionOptions options = heads;
        if (!rope_only_in_windows || is_windowed(layer)) options.rope = rope;
        x += attention(layer, rms_norm(layer, "attn_norm", x), options);
        x += feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x),
                                     {.renormalize = false, .gating = gating::sigmoid});
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

}  // namespace taruca
