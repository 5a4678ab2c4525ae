// HyperCLOVA X: Granite's factors, and perhaps a norm after each block.

#include "models/architecture.h"

namespace taruca::architectures::hyperclovax {
namespace {

ValueId build(const Scope& model) {
    const RopeId rope = rotary_embedding(model, Rope::Pairing::half);
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        const auto add = [&](const char* norm, const Branch& branch) {
            x += scaled(layer, model.factor("residual_scale"),
                        layer.has_tensor(norm) ? normed(layer, norm, branch) : branch);
        };
        add("post_attention_norm", attention(layer, rms_norm(layer, "attn_norm", x), {.rope = rope}));
        add("post_ffw_norm", feed_forward(layer, rms_norm(layer, "ffn_norm", x)));
    }
    return logits(model, rms_norm(model, "output_norm", x), model.factor("logit_scale"));
}

void map(const Mapping& model) {
    DecoderMapping frame;
    if (model.config().flag("use_post_norm", true)) {
        frame.norms.push_back({"post_norm1", "post_attention_norm"});
        frame.norms.push_back({"post_norm2", "post_ffw_norm"});
    }
    map_decoder(model, frame);
    model.set_factor("embedding_scale", "embedding_multiplier");
    model.set_factor("attention.scale", "attention_multiplier");
    model.set_factor("residual_scale", "residual_multiplier");
    model.set_factor("logit_scale", "logits_scaling");
    for (const Mapping& layer : model.layers()) {
        map_attention(layer);
        map_feed_forward(layer);
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"hyperclovax", {"hyperclovax"}, build, map}};
}

}  // namespace taruca::architectures::hyperclovax
