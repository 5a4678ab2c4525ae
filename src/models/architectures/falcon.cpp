// Falcon 1 and 2: parallel blocks after LayerNorm, GELU with no gate, and one key head or a few.

#include "models/architecture.h"
#include "models/blocks/layer_norm_decoder.h"

namespace taruca::architectures::falcon {
namespace {

ValueId build(const Scope& model) {
    return layer_norm_decoder(model, {.feed_forward = plain_gelu(model, "gelu")});
}

void map(const Mapping& model) {
    const Settings& config = model.config();
    model.allow_only("alibi", {false});
    model.allow_only("parallel_attn", {true});
    const bool is_new = config.flag("new_decoder_architecture", false);
    if (!is_new) model.allow_only("num_ln_in_parallel_attn", {1});
    const int heads = model.size("num_attention_heads");
    model.assume({{"layer_norm_epsilon", 1e-5}, {"tie_word_embeddings", true}});
    DecoderMapping frame{.activation_key = "activation",
                         .activations = map_gelu(model, "activation"),
                         .epsilon_key = "layer_norm_epsilon",
                         .layer_norm = true,
                         .embedding = "word_embeddings",
                         .output_norm = {"ln_f", "output_norm"},
                         .norms = {{"input_layernorm", "attn_norm"}}};
    if (is_new && !model.holds("num_ln_in_parallel_attn", {1}))
        frame.norms = {{"ln_mlp", "attn_norm"}, {"ln_attn", "attn_norm_2"}};
    map_decoder(model, frame);
    const int older_count = config.flag("multi_query", true) ? 1 : heads;
    model.set("attention.head_count_kv",
              is_new ? model.size("num_kv_heads", {.max = heads, .fallback = heads}) : older_count);
    model.copy_size("feed_forward_length", {"ffn_hidden_size"}, {.fallback = 4 * model.size("hidden_size")});
    for (const Mapping& layer : model.layers()) {
        layer.rename("self_attention.query_key_value", "attn_qkv", ungroup_heads(layer));
        layer.rename("self_attention.dense", "attn_output");
        map_feed_forward(layer, {.gate = "", .up = "dense_h_to_4h", .down = "dense_4h_to_h"});
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"falcon", {"falcon"}, build, map}};
}

}  // namespace taruca::architectures::falcon
