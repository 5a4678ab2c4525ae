// Gemma 3: a norm on each side of both blocks, and five windowed layers to each full one.

#include <cmath>

#include "base/error.h"
#include "models/architecture.h"

namespace taruca::architectures::gemma3 {
namespace {

void assume_what_ollama_omits(const Scope& model) {
    if (model.has_tensor("dense.0")) {
        fail(
            "the model is Ollama's EmbeddingGemma (it has the tensor dense.0.weight), which Taruca does not "
            "support; use llama.cpp's file or the Hugging Face folder");
    }
    const char* epsilon = "attention.layer_norm_rms_epsilon";
    const bool is_from_ollama = !model.has_setting(epsilon) || model.has_setting("mm.tokens_per_image") ||
                                model.has_setting("rope.global.freq_base");
    if (!is_from_ollama) return;
    model.assume({{epsilon, 1e-6}, {"rope.freq_base", 1e6}});
    // All but the smallest models reach this context, by scaling.
    if (model.size("context_length") >= 131072) model.assume({{"rope.scaling.factor", 8}});
}

ValueId build(const Scope& model) {
    assume_what_ollama_omits(model);
    const int width = model.size("embedding_length");
    model.assume({{"attention.sliding_window_pattern", 6}, {"embedding_scale", std::sqrt(width)}});
    // Files do not state the 27B model's scale, so its depth has to tell.
    if (model.size("block_count") == 62) {
        model.assume({{"attention.scale", std::sqrt(1.0 * model.size("attention.head_count") / width)}});
    }
    const RopeId far = rotary_embedding(model, Rope::Pairing::half);
    const RopeId near = rotary_embedding(model, Rope::Pairing::half, {.windowed = true});
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += normed(layer, "post_attention_norm",
                    attention(layer, rms_norm(layer, "attn_norm", x),
                              {.rope = is_windowed(layer) ? near : far, .qk_norm = QkNorm::each_head}));
        x += normed(
            layer, "post_ffw_norm",
            feed_forward(layer, rms_norm(layer, "ffn_norm", x), {.activation = {Function::gelu_tanh}}));
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    model.forbid("attn_logit_softcapping");
    // The configs of the models with vision leave out whatever has these values.
    model.assume({{"num_attention_heads", 8},
                  {"num_key_value_heads", 4},
                  {"head_dim", 256},
                  {"query_pre_attn_scalar", 256},
                  {"max_position_embeddings", 131072},
                  {"rope_theta", 1e6},
                  {"rope_local_base_freq", 1e4},
                  {"sliding_window_pattern", 6},
                  {"tie_word_embeddings", true}});
    map_decoder(model, gemma_decoder({.by_layer_type = true}, plus_one));
    map_sliding_window(model, {.period = model.size("sliding_window_pattern")});
    model.set("attention.scale", 1 / std::sqrt(model.number("query_pre_attn_scalar", {})));
    model.set_factor("final_logit_softcapping", "final_logit_softcapping");
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qk_norm = true, .norm_transform = plus_one});
        map_feed_forward(layer);
    }
}

bool sees_both_ways(const Settings& config) {
    return config.flag("use_bidirectional_attention", false);
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"gemma3", {"gemma3", "gemma3_text"}, build, map},

            // EmbeddingGemma: the same layers, which see both ways.
            {"gemma-embedding", {"gemma3_text"}, build, map, true, sees_both_ways}};
}

}  // namespace taruca::architectures::gemma3
