// Flint: Qwen3's attention with sinks, RoPE only in the windowed layers, and experts that are chosen by
// sigmoid, beside a shared one.

#include <algorithm>

#include "models/architecture.h"
#include "models/blocks/expert_decoder.h"

namespace taruca::architectures::flint {
namespace {

ValueId build(const Scope& model) {
    return expert_decoder(model, {.heads = {.qk_norm = QkNorm::each_head, .sinks = true}});
}

void map_windows(const Mapping& model) {
    const int last = model.size_set("block_count") - 1;
    Settings::Integers windowed = layers_of_type(model, "sliding_attention", {});
    for (int index = 0; index <= last; ++index) {
        if (!model.config().contains("layer_types"))
            windowed[index] = index < 2 || index % 4 == 1 || index == last ? 0 : 1;
        // transformers ignores this list, and llama.cpp does not.
        const char* key = "no_rope_layer_indices";
        if (model.config().contains(key) &&
            std::ranges::count(model.config().integers(key), index) == windowed[index])
            model.forbid(key);
    }
    model.copy_size("attention.sliding_window", {"sliding_window"}, {.fallback = 513});
    for (const char* key : {"attention.sliding_window_pattern", "attention.rope_pattern"})
        model.set(key, windowed);
}

void map(const Mapping& model) {
    model.allow_only("router_expert_bias", {false});
    model.assume({{"num_key_value_heads", 4},
                  {"head_dim", 128},
                  {"max_position_embeddings", 262144},
                  {"mlp_only_layers", Settings::Integers{0, 1}}});
    map_decoder(model);
    map_windows(model);
    const std::vector<Mapping> layers = model.layers();
    const int width = model.size("moe_intermediate_size");
    const int shared = model.copy_size("expert_shared_feed_forward_length",
                                       {"shared_expert_intermediate_size"}, {.fallback = 1024});
    model.set("expert_shared_count", shared / width);
    model.set("leading_dense_block_count", std::ranges::find_if(layers, is_sparse_layer) - layers.begin());
    model.set("expert_gating_func", gating::sigmoid);
    model.set("expert_weights_norm", model.config().flag("norm_topk_prob", true));
    for (const Mapping& layer : layers) {
        map_attention(layer, {.qk_norm = true});
        layer.move("self_attn.softmax_offset", "attn_sinks.weight");
        layer.ignore("mlp.gate.expert_bias");
        if (is_sparse_layer(layer)) {
            map_experts(layer, width, {.shared = "shared_expert"});
        } else {
            map_feed_forward(layer);
        }
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"flint", {"flint"}, build, map}};
}

}  // namespace taruca::architectures::flint
