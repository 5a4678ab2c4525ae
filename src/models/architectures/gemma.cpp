// Gemma 1 and CodeGemma: Llama with GELU and a scaled embedding.

#include <cmath>

#include "models/architecture.h"

namespace taruca::architectures::gemma {
namespace {

ValueId build(const Scope& model) {
    model.assume({{"embedding_scale", std::sqrt(model.size("embedding_length"))}});
    const RopeId rope = rotary_embedding(model, Rope::Pairing::half);
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += attention(layer, rms_norm(layer, "attn_norm", x), {.rope = rope});
        x += feed_forward(layer, rms_norm(layer, "ffn_norm", x), {.activation = {Function::gelu_tanh}});
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    model.allow_only("use_bidirectional_attention", {false});
    // PaliGemma's prompts see both ways, and its configs do not say so.
    if (model.holds("outer.model_type", {"paligemma"})) model.forbid("outer.model_type");
    model.assume({{"num_key_value_heads", 16},
                  {"head_dim", 256},
                  {"max_position_embeddings", 8192},
                  {"tie_word_embeddings", true}});
    // The published configs say "gelu" and mean the approximation.
    map_decoder(model,
                {.activations = {"gelu_pytorch_tanh", "gelu_new", "gelu"}, .norm_transform = plus_one});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer);
        map_feed_forward(layer);
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"gemma", {"gemma"}, build, map}};
}

}  // namespace taruca::architectures::gemma
