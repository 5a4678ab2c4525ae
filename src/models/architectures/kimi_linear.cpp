// Kimi Linear: delta nets that decay channel by channel, and latent attention with no position embedding.

#include <algorithm>

#include "models/architecture.h"
#include "models/blocks/delta_net.h"
#include "models/blocks/latent_attention.h"

namespace taruca::architectures::kimi_linear {
namespace {

ValueId build(const Scope& model) {
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        const Input normed = rms_norm(layer, "attn_norm", x);
        x += layer.size("attention.head_count_kv", {.min = 0}) == 0 ? channel_delta_net(layer, normed)
                                                                    : latent_attention(layer, normed, {});
        x += feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x),
                                     {.renormalize = true, .gating = gating::sigmoid});
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

// 1 for latent attention, and 0 for a delta net.
Settings::Integers cache_heads(const Mapping& model) {
    const bool has_types = model.config().contains("layer_types");
    Settings::Integers heads = layers_of_type(model, "linear_attention", {});
    for (int number = 1; int64_t& count : heads) {
        count = has_types ? 1 - count
                          : std::ranges::count(model.config().integers("linear_attn_config.full_attn_layers"),
                                               number++) > 0;
    }
    return heads;
}

void map_delta_sizes(const Mapping& model) {
    constexpr std::array known{"head_dim", "num_heads", "short_conv_kernel_size", "full_attn_layers",
                               "kda_layers"};
    for (const std::string_view key : model.keys_under("linear_attn_config")) {
        if (std::ranges::count(known, key) == 0) model.forbid("linear_attn_config." + std::string(key));
    }
    // GGUF has one count for both kinds of layer.
    model.allow_only(model.first_key({"linear_attn_config.num_heads", "linear_num_heads"}),
                     {model.size("num_attention_heads")});
    model.copy_size("kda.head_dim", {"linear_attn_config.head_dim", "linear_head_dim"}, {.fallback = 128});
    model.copy_size("ssm.conv_kernel",
                    {"linear_attn_config.short_conv_kernel_size", "linear_conv_kernel_dim"}, {.fallback = 4});
}

void map(const Mapping& model) {
    model.assume({{"rms_norm_eps", 1e-5},
                  {"first_k_dense_replace", 1},
                  {"routed_scaling_factor", 2.446},
                  {"max_position_embeddings", model.size("model_max_length", {.fallback = 1 << 20})},
                  {"norm_topk_prob", model.config().flag("moe_renormalize", true)},
                  {"n_group", model.size("num_expert_group", {.fallback = 1})},
                  {"topk_group", 1},
                  {"n_shared_experts", model.size("num_shared_experts", {.fallback = 1})}});
    model.allow_only("mla_use_nope", {true});
    model.allow_only("moe_router_activation_func", {"sigmoid"});
    model.allow_only("moe_layer_freq", {1});
    map_decoder(model);
    map_latent_sizes(model);
    map_delta_sizes(model);
    map_routing(model, gating::sigmoid);
    const Settings::Integers heads = cache_heads(model);
    model.set("attention.head_count_kv", heads);
    for (const Mapping& layer : model.layers()) {
        heads[layer.layer_index()] == 0 ? map_channel_delta_net(layer) : map_latent_attention(layer);
        if (is_leading_dense_layer(layer)) {
            // transformers saves these under the experts' name.
            map_feed_forward(
                layer, {.block = layer.has("block_sparse_moe.up_proj.weight") ? "block_sparse_moe" : "mlp"});
        } else {
            map_experts(layer, model.size("moe_intermediate_size"),
                        {.block = "block_sparse_moe",
                         .gate = "w1",
                         .up = "w3",
                         .down = "w2",
                         .selection_bias = "gate.e_score_correction_bias",
                         .shared = "shared_experts"});
        }
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"kimi-linear", {"kimi_linear"}, build, map}};
}

}  // namespace taruca::architectures::kimi_linear
