// OLMo 1: Llama with LayerNorms that have no weights.

#include "base/error.h"
#include "models/architecture.h"

namespace taruca::architectures::olmo {
namespace {

ValueId build(const Scope& model) {
    if (model.factor("attention.clamp_kqv", 0) != 0)
        fail(ErrorKind::unsupported,
             "the model sets olmo.attention.clamp_kqv, which Taruca does not support");
    const RopeId rope = rotary_embedding(model, Rope::Pairing::adjacent);
    Residual x = embed(model);
    const Input normed{x.value,
                       Norm{.size = model.size("embedding_length"), .epsilon = 1e-5F, .centered = true}};
    for (const Scope& layer : model.layers()) {
        x += attention(layer, normed, {.rope = rope});
        x += feed_forward(layer, normed);
    }
    return logits(model, normed);
}

void map(const Mapping& model) {
    model.forbid("clip_qkv");
    map_decoder(model, {.layer_norm = true, .output_norm = {}, .norms = {}});
    model.set("attention.layer_norm_epsilon", 1e-5);
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.reorder_for = Rope::Pairing::adjacent});
        map_feed_forward(layer);
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"olmo", {"olmo"}, build, map}};
}

}  // namespace taruca::architectures::olmo
