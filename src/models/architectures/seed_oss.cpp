// Seed-OSS: Llama with biases on queries, keys and values.

#include "models/architecture.h"

namespace taruca::architectures::seed_oss {
namespace {

ValueId build(const Scope& model) {
    const RopeId rope = rotary_embedding(model, Rope::Pairing::half);
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += attention(layer, rms_norm(layer, "attn_norm", x), {.rope = rope});
        x += feed_forward(layer, rms_norm(layer, "post_attention_norm", x));
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    model.assume({{"num_key_value_heads", 8}, {"head_dim", 128}, {"max_position_embeddings", 524288}});
    map_decoder(model, {.norms = {{"input_layernorm", "attn_norm"},
                                  {"post_attention_layernorm", "post_attention_norm"}}});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qkv_biases = model.config().flag("attention_bias", true)});
        map_feed_forward(layer);
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"seed_oss", {"seed_oss"}, build, map}};
}

}  // namespace taruca::architectures::seed_oss
