#include "models/blocks/expert_decoder.h"

#include "models/blocks/mtp.h"

namespace taruca {

ValueId expert_decoder(const Scope& model, const ExpertDecoderOptions& options) {
    const RopeId rope = rotary_embedding(model, Rope::Pairing::half);
    const auto build_layer = [=](const Scope& layer, const Residual& x) {
        const auto add = [&](const char* post_norm, const Branch& branch) {
            x += options.post_norms ? normed(layer, post_norm, branch) : branch;
        };
        AttentionOptions heads = options.heads;
        if (options.rope_only_in_windows ? is_windowed(layer)
                                         : follows_pattern(layer, "attention.rope_pattern"))
            heads.rope = rope;
        add("post_attention_norm", attention(layer, rms_norm(layer, "attn_norm", x), heads));
        add("post_ffw_norm", feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x), options.experts));
    };
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) build_layer(layer, x);
    return logits_with_mtp(model, x, build_layer);
}

}  // namespace taruca
