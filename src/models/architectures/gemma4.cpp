// Gemma 4: Gemma 3 with larger heads in its full layers. The small models give each layer an embedding of its
// own, and their last layers read earlier layers' caches. 26B-A4B has experts beside its feed-forward blocks.

#include <cmath>

#include "models/architecture.h"
#include "models/blocks/layer_embeddings.h"
#include "tensor/tensor_transforms.h"

namespace taruca::architectures::gemma4 {
namespace {

constexpr Activation gelu{Function::gelu_tanh};

Branch dense_and_experts(const Scope& layer, const Residual& x) {
    Branch plain = feed_forward(layer, rms_norm(layer, "ffn_norm", x), {.activation = gelu});
    if (!layer.has_tensor("ffn_gate_inp")) return plain;
    const int width = layer.plan().width(x.value);
    const Tensor& weights = layer.exact_tensor("ffn_gate_inp.scale");
    check_shape(weights, std::vector<int64_t>{width});
    Norm norm = layer.unweighted_norm(width);
    norm.weights =
        layer.plan().vectors.add(map_values(weights, [=](float one) { return one / std::sqrt(width); }));
    const Branch first = normed(layer, "post_ffw_norm_1", plain);
    const Branch routed =
        experts(layer, rms_norm(layer, "pre_ffw_norm_2", x),
                {.renormalize = true, .activation = gelu, .router_input = Input{x.value, norm}});
    return sum(first, normed(layer, "post_ffw_norm_2", routed));
}

ValueId build(const Scope& model) {
    model.assume({{"attention.scale", 1}, {"embedding_scale", std::sqrt(model.size("embedding_length"))}});
    const RopeId far = rotary_embedding(model, Rope::Pairing::half);
    const RopeId near = rotary_embedding(model, Rope::Pairing::half, {.windowed = true});
    Residual x = embed(model);
    const int width = model.size("embedding_length_per_layer_input", {.min = 0, .fallback = 0});
    const ValueId embeddings = width > 0 ? embed_for_layers(model, x) : ValueId{};
    if (width > 0) pad_given_rows(model, embeddings);
    for (const Scope& layer : model.layers()) {
        x += normed(layer, "post_attention_norm",
                    attention(layer, rms_norm(layer, "attn_norm", x),
                              {.rope = is_windowed(layer) ? near : far,
                               .qk_norm = QkNorm::each_head,
                               .value_norm = true,
                               .keys_as_values = !is_windowed(layer) && !layer.has_tensor("attn_v") &&
                                                 !layer.has_tensor("attn_qkv"),
                               .causal_in_images = true}));
        x += normed(layer, "post_ffw_norm", dense_and_experts(layer, x));
        if (width > 0) x += layer_embedding(layer, x.value, embeddings);
        if (!layer.has_tensor("layer_output_scale")) continue;
        layer.append(Combine{.input = {x.value},
                             .output = x.value,
                             .learned_scale = layer.vector("layer_output_scale.weight", {1})});
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

// A full layer's size: from per_layer_config, or else from the key that the first configs have for it.
int full_size(const Mapping& layer, const std::string& key, const std::string& older_key) {
    const std::string own = per_layer_prefix(layer, {"head_dim", "num_key_value_heads"}) + key;
    return layer.size(
        layer.first_key({own, layer.keys_under("per_layer_config").empty() ? older_key : key, key}));
}

void map_layer(const Mapping& layer, bool windowed, bool shares_cache) {
    const Settings& config = layer.config();
    if (windowed) per_layer_prefix(layer, {});
    AttentionNames names;
    if (shares_cache || (!windowed && config.flag("attention_k_eq_v", false))) names.values = "";
    if (shares_cache) {
        names.keys = names.key_norm = "";
        for (const char* name : {"self_attn.k_", "self_attn.v_"}) layer.ignore(name);
    }
    map_attention(layer, {.qk_norm = true, .names = names});
    map_feed_forward(layer);
    layer.put("layer_output_scale.weight", layer.take("layer_scalar"));
    if (!config.flag("enable_moe_block", false)) return;
    map_experts(layer, layer.size(layer.first_key({"expert_intermediate_size", "moe_intermediate_size"})),
                {.block = "", .router = "router.proj"});
    layer.put("ffn_gate_inp.scale", layer.take("router.scale"));
    layer.put("ffn_down_exps.scale", layer.take("router.per_expert_scale"));
    map_norms(layer, {.norms = {{"post_feedforward_layernorm_1", "post_ffw_norm_1"},
                                {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
                                {"post_feedforward_layernorm_2", "post_ffw_norm_2"}}});
}

void map(const Mapping& model) {
    const Settings& config = model.config();
    model.allow_only("use_bidirectional_attention", {"vision"});
    if (config.text("model_type").starts_with("gemma4_unified")) {
        model.assume({{"hidden_size_per_layer_input", 0}, {"sliding_window", 1024}});
    }
    model.assume({{"head_dim", 256},
                  {"global_head_dim", 512},
                  {"sliding_window", 512},
                  {"tie_word_embeddings", true}});
    model.assume({{"hidden_size_per_layer_input", 256}, {"max_position_embeddings", 131072}});
    assume_rope(model, {{"full_attention.rope_type", "proportional"},
                        {"full_attention.partial_rotary_factor", 0.25},
                        {"full_attention.rope_theta", 1e6}});
    const int count = model.size("num_hidden_layers", {.max = max_layers});
    const int head_size = full_size(model.layer(count - 1), "head_dim", "global_head_dim");
    DecoderMapping frame = gemma_decoder({.by_layer_type = true, .head_size = head_size});
    frame.per_layer_config = true;
    map_decoder(model, frame);
    Settings::Integers windowed = layers_of_type(model, "sliding_attention", {.period = 6});
    windowed.back() = 0;  // as transformers insists
    model.copy_size("attention.sliding_window", {"sliding_window"});
    model.set("attention.sliding_window_pattern", windowed);
    for (const std::string key : {"attention.key_length", "attention.value_length"}) {
        model.set(key + "_swa", model.size("head_dim"));
        model.set(key, head_size);
    }
    model.set_by_layer("attention.head_count_kv", [&](const Mapping& layer) {
        const std::string key = "num_key_value_heads";
        if (windowed[layer.layer_index()] != 0) return layer.size(key);
        return full_size(layer, key,
                         config.flag("attention_k_eq_v", false) ? "num_global_key_value_heads" : key);
    });
    const int first_sharing =
        count - model.size("num_kv_shared_layers", {.min = 0, .max = count, .fallback = 0});
    model.set("attention.shared_kv_layers", count - first_sharing);
    model.set_by_layer("feed_forward_length", [&](const Mapping& layer) {
        const bool doubled =
            layer.layer_index() >= first_sharing && config.flag("use_double_wide_mlp", false);
        return layer.size("intermediate_size") * (doubled ? 2 : 1);
    });
    model.set_factor("final_logit_softcapping", "final_logit_softcapping");
    const int width = model.size("hidden_size_per_layer_input", {.min = 0, .fallback = 0});
    model.set("embedding_length_per_layer_input", width);
    if (width > 0) map_layer_embeddings(model);
    for (const Mapping& layer : model.layers()) {
        map_layer(layer, windowed[layer.layer_index()] != 0, layer.layer_index() >= first_sharing);
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"gemma4", {"gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"}, build, map}};
}

}  // namespace taruca::architectures::gemma4
