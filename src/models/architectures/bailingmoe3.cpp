// Ling 3: Kimi Linear's delta nets without low-rank matrices, and latent attention with RoPE and a gate.

#include <algorithm>
#include <cmath>

#include "models/architecture.h"
#include "models/blocks/delta_net.h"
#include "models/blocks/latent_attention.h"
#include "models/blocks/mtp.h"
#include "models/blocks/recurrent.h"
#include "tensor/tensor_transforms.h"

namespace taruca::architectures::bailingmoe3 {
namespace {

ValueId build(const Scope& model) {
    LatentOptions options = latent_positions(model);
    options.gated = true;
    const auto build_layer = [=](const Scope& layer, const Residual& x) {
        const Input normed = rms_norm(layer, "attn_norm", x);
        x += lacks_attention(layer) ? channel_delta_net(layer, normed, true)
                                    : latent_attention(layer, normed, options);
        x += feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x),
                                     {.renormalize = false, .gating = gating::sigmoid});
    };
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) build_layer(layer, x);
    return logits_with_mtp(model, x, build_layer);
}

// An adapter has the names that transformers uses in memory.
void map_mixer(const Mapping& layer) {
    const auto is_loaded = [&](const char* name) {
        return layer.has(fmt::format("self_attn.{}.weight", name));
    };
    constexpr std::array adaptable{"q_proj", "k_proj", "v_proj", "o_proj", "g_proj", "q_b_proj", "kv_b_proj"};
    const std::string block = std::ranges::any_of(adaptable, is_loaded) ? "self_attn" : "attention";
    const std::string output = layer.has(block + ".dense.weight") ? "dense" : "o_proj";
    if (layer.size_set("attention.head_count_kv", 0) != 0) {
        map_latent_attention(layer, block, output);
        return layer.rename(block + ".g_proj", "attn_gate");
    }
    map_channel_delta_inputs(layer, block);
    layer.rename(block + (layer.has(block + ".f_proj.weight") ? ".f_proj" : ".forget_gate.f_proj"),
                 "ssm_f_a");
    layer.rename(block + ".g_proj", "ssm_g_a");
    layer.move(block + ".A_log", "ssm_a", [](const Tensor& logarithms) {
        return map_values(reshaped(logarithms, {1, logarithms.value_count()}),
                          [](float x) { return std::exp(x); });
    });
    layer.rename(block + "." + output, "attn_output");
}

// Neither the dense layers nor the head have any.
void map_limits(const Mapping& model, std::string_view key, std::string_view config_key) {
    Settings::Numbers limits;
    for (const Mapping& layer : model.layers()) {
        const bool has_limit =
            layer.layer_index() < model.size("num_hidden_layers") && !is_leading_dense_layer(layer);
        limits.push_back(has_limit ? layer.number(config_key, {.min = 0, .fallback = 0}) : 0);
    }
    model.set(key, limits);
}

void map(const Mapping& model) {
    model.allow_only("kda_safe_gate", {true});
    model.allow_only("score_function", {"sigmoid"});
    model.allow_only("rope_interleave", {true});
    model.allow_only("linear_num_heads", {model.size("num_attention_heads")});
    model.assume({{"rope_theta", 6e6},
                  {"max_position_embeddings", model.size("model_max_length", {.fallback = 262144})},
                  {"norm_topk_prob", model.config().flag("moe_renormalize", true)},
                  {"n_group", model.size("num_expert_group", {.fallback = 8})},
                  {"topk_group", 4},
                  {"n_shared_experts", 1},
                  {"first_k_dense_replace", 2},
                  {"routed_scaling_factor", 2.5}});
    const int rotated = model.size("qk_rope_head_dim", {.max = max_head_size, .fallback = 64});
    map_decoder(model, {.rope = {.partial = true, .head_size = rotated},
                        .embedding = model.has("embed_tokens.weight") ? "embed_tokens" : "word_embeddings"});
    Settings::Integers recurrent = layers_of_type(
        model, "linear_attention", {.period = model.size("layer_group_size", {.fallback = 6})});
    map_mtp_head(model);
    recurrent.resize(model.size_set("block_count"));
    map_latent_sizes(model);
    map_latent_positions(model);
    mark_recurrent_layers(model, recurrent);
    model.copy_size("kda.head_dim", {"linear_head_dim", "head_dim"}, {.fallback = 128});
    model.copy_size("ssm.conv_kernel", {"linear_conv_kernel_dim", "short_conv_kernel_size"}, {.fallback = 4});
    model.set("kda.gate_lower_bound",
              model.number("kda_lower_bound", {.min = -1e6, .max = -1e-6, .fallback = -5}));
    map_routing(model, gating::sigmoid);
    map_limits(model, "swiglu_clamp_exp", "expert_swiglu_limit_list");
    map_limits(model, "swiglu_clamp_shexp", "share_expert_swiglu_limit_list");
    for (const Mapping& layer : model.layers()) {
        map_mixer(layer);
        map_feed_forward_or_experts(layer,
                                    {.selection_bias = "gate.expert_bias", .shared = "shared_experts"});
        if (layer.has("final_layernorm.weight")) layer.rename("final_layernorm", "layer_output_norm");
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"bailingmoe3", {"bailing_hybrid"}, build, map}};
}

}  // namespace taruca::architectures::bailingmoe3
