// DeepSeek V2 and V3, Kimi K2, GLM-4.7 Flash and their kin: latent attention, and experts after the first
// layers. A.X K1 has a norm after its experts.

#include "models/architecture.h"
#include "models/blocks/latent_attention.h"
#include "models/blocks/mtp.h"

namespace taruca::architectures::deepseek2 {
namespace {

using Values = std::vector<Settings::Value>;

ValueId build(const Scope& model) {
    const auto build_layer = [options = latent_positions(model)](const Scope& layer, const Residual& x) {
        x += latent_attention(layer, rms_norm(layer, "attn_norm", x), options);
        // Some files name no gating function. Only the models that use sigmoid have a selection bias.
        const int function = layer.has_exact_tensor("exp_probs_b.bias") ? gating::sigmoid : gating::softmax;
        const Branch fed = feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x),
                                                   {.renormalize = false, .gating = function});
        x += layer.has_tensor("post_ffw_norm") ? normed(layer, "post_ffw_norm", fed) : fed;
    };
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) build_layer(layer, x);
    return logits_with_mtp(model, x, build_layer);
}

void assume_defaults(const Mapping& model, std::string_view type) {
    if (type == "glm4_moe_lite") {
        model.assume({{"rms_norm_eps", 1e-5},
                      {"first_k_dense_replace", 1},
                      {"routed_scaling_factor", 1.8},
                      {"n_group", 1},
                      {"topk_group", 1},
                      {"q_lora_rank", 768},
                      {"qk_nope_head_dim", 192},
                      {"v_head_dim", 256}});
    }
    if (type == "youtu") {
        const int layers = model.size("num_hidden_layers");
        model.assume({{"first_k_dense_replace", layers},
                      {"n_group", 0},
                      {"topk_group", 0},
                      {"n_shared_experts", 0},
                      {"tie_word_embeddings", true}});
        model.copy_size("expert_feed_forward_length", {"intermediate_size"});  // llama.cpp insists
    }
    if (type == "sarvam_mla") model.assume({{"n_group", 1}, {"topk_group", 1}});
    if (type == "sarvam_mla" || type == "axk1") model.assume({{"first_k_dense_replace", 1}});
    if (type != "deepseek_v2") {
        model.assume({{"first_k_dense_replace", 3},
                      {"routed_scaling_factor", 2.5},
                      {"n_group", 8},
                      {"topk_group", 4},
                      {"norm_topk_prob", true},
                      {"n_shared_experts", 1}});
    }
    if (type != "sarvam_mla") model.assume({{"q_lora_rank", 1536}});
    model.assume({{"qk_rope_head_dim", 64}, {"n_shared_experts", 2}});
}

void map(const Mapping& model) {
    const std::string_view type = model.config().text("model_type");
    const bool is_v2 = type == "deepseek_v2";
    assume_defaults(model, type);
    model.allow_only("rope_interleave", {true});
    model.allow_only("moe_layer_freq", {1});
    model.allow_only("scoring_func", {is_v2 ? "softmax" : "sigmoid"});
    model.allow_only("topk_method", is_v2 ? Values{"greedy", "group_limited_greedy"} : Values{"noaux_tc"});
    if (is_v2)
        model.allow_only("norm_topk_prob", {false});  // transformers ignores it, and DeepSeek's code does not

    map_decoder(model, {.rope = {.head_size = model.size("qk_rope_head_dim", {.max = max_head_size})}});
    map_mtp_head(model);
    map_latent_sizes(model);
    model.set("attention.value_length", model.size_set("attention.kv_lora_rank"));
    map_latent_positions(model);
    map_routing(model, is_v2 ? gating::softmax : gating::sigmoid);
    if (is_v2 && model.config().text("topk_method", "greedy") == "greedy") model.set("expert_group_count", 1);
    for (const Mapping& layer : model.layers()) {
        map_latent_attention(layer);
        map_feed_forward_or_experts(layer, {.selection_bias = is_v2 ? "" : "gate.e_score_correction_bias",
                                            .shared = "shared_experts"});
        if (type == "axk1" && !is_leading_dense_layer(layer))
            layer.rename("post_mlp_layernorm", "post_ffw_norm");
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"deepseek2",
             {"deepseek_v2", "deepseek_v3", "kimi_k2", "glm4_moe_lite", "sarvam_mla", "youtu"},
             build,
             map},
            {"axk1", {"axk1"}, build, map}};
}

}  // namespace taruca::architectures::deepseek2
