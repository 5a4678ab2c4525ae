// Qwen 1.5 to 2.5, and the text of their models with vision: Llama with biases on queries, keys and values.

#include "models/architecture.h"

namespace taruca::architectures::qwen2 {
namespace {

void map(const Mapping& model) {
    // Qwen2-Audio's config leaves these out.
    model.assume({{"hidden_size", 4096}, {"num_hidden_layers", 32}, {"num_attention_heads", 32}});
    map_decoder(model);
    if (model.config().flag("use_sliding_window", false)) {
        map_sliding_window(model,
                           {.first_layer = model.size("max_window_layers", {.min = 0, .fallback = 28})});
    }
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qkv_biases = true});
        map_feed_forward(layer);
    }
}

void map_with_vision(const Mapping& model) {
    model.assume({{"rope_theta", 1e6},
                  {"rms_norm_eps", 1e-5},
                  {"num_key_value_heads", 8},
                  {"max_window_layers", 80},
                  {"max_position_embeddings", 32768},
                  {"mrope_section", Settings::Integers{16, 24, 24}}});
    map(model);
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"qwen2", {"qwen2"}, build_dense<QkNorm::none>, map},
            {"qwen2vl",
             {"qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text", "qwen2_5_omni_text"},
             build_dense<QkNorm::none>,
             map_with_vision}};
}

}  // namespace taruca::architectures::qwen2
