// Gemma 2: a norm on each side of both blocks, a window in every other layer, and soft caps on the scores and
// the logits. VaultGemma has no norms after the blocks.

#include <cmath>

#include "models/architecture.h"

namespace taruca::architectures::gemma2 {
namespace {

template <bool NormsAfter>
ValueId build(const Scope& model) {
    const int width = model.size("embedding_length");
    model.assume({{"attention.sliding_window", 4096},
                  {"attention.sliding_window_pattern", 2},
                  {"attn_logit_softcapping", 50},
                  {"final_logit_softcapping", 30},
                  {"embedding_scale", std::sqrt(width)}});
    // Files do not state the 27B model's scale, so its depth has to tell.
    if (model.size("block_count") == 46) {
        model.assume({{"attention.scale", std::sqrt(1.0 * model.size("attention.head_count") / width)}});
    }
    const RopeId rope = rotary_embedding(model, Rope::Pairing::half);
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        const auto add = [&](const char* norm, const Branch& branch) {
            x += NormsAfter ? normed(layer, norm, branch) : branch;
        };
        add("post_attention_norm", attention(layer, rms_norm(layer, "attn_norm", x), {.rope = rope}));
        add("post_ffw_norm",
            feed_forward(layer, rms_norm(layer, "ffn_norm", x), {.activation = {Function::gelu_tanh}}));
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    model.allow_only("use_bidirectional_attention", {false});
    // PaliGemma's prompts see both ways, and its configs do not say so.
    if (model.holds("outer.model_type", {"paligemma"})) model.forbid("outer.model_type");
    model.assume({{"num_key_value_heads", 4},
                  {"head_dim", 256},
                  {"query_pre_attn_scalar", 256},
                  {"max_position_embeddings", 8192},
                  {"attn_logit_softcapping", 50},
                  {"final_logit_softcapping", 30},
                  {"tie_word_embeddings", true}});
    DecoderMapping frame = gemma_decoder({}, plus_one);
    if (model.holds("model_type", {"vaultgemma"}))
        frame.norms = {{"input_layernorm", "attn_norm"}, {"pre_feedforward_layernorm", "ffn_norm"}};
    map_decoder(model, frame);
    // A null becomes 0, since an absent key would stand for the usual value.
    model.set("attention.sliding_window", 0);
    map_sliding_window(model, {.period = 2});
    for (const char* cap : {"attn_logit_softcapping", "final_logit_softcapping"})
        model.set(cap, model.number(cap, {.min = 0, .fallback = 0}));
    model.set("attention.scale", 1 / std::sqrt(model.number("query_pre_attn_scalar", {})));
    for (const Mapping& layer : model.layers()) {
        map_attention(layer);
        map_feed_forward(layer);
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"gemma2", {"gemma2"}, build<true>, map}, {"vaultgemma", {"vaultgemma"}, build<false>, map}};
}

}  // namespace taruca::architectures::gemma2
