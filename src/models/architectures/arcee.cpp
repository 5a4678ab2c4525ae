// Arcee AFM: Llama with a squared ReLU and no gate.

#include "models/architecture.h"

namespace taruca::architectures::arcee {
namespace {

ValueId build(const Scope& model) {
    const RopeId rope = rotary_embedding(model, Rope::Pairing::adjacent);
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += attention(layer, rms_norm(layer, "attn_norm", x), {.rope = rope});
        x += feed_forward(layer, rms_norm(layer, "ffn_norm", x),
                          {.activation = {Function::relu_squared}, .gated = false});
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    model.assume({{"rms_norm_eps", 1e-5}, {"max_position_embeddings", 4096}});
    map_decoder(model, {.activations = {"relu2"}});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.reorder_for = Rope::Pairing::adjacent});
        map_feed_forward(layer, {.gate = ""});
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"arcee", {"arcee"}, build, map}};
}

}  // namespace taruca::architectures::arcee
