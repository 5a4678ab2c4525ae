// Granite 3 and 4, with and without experts: Llama with factors on the embedding, the scores, the branches
// and the logits. Granite 4 may have Mamba-2 in most layers, or windows and sinks.

#include "models/architecture.h"
#include "models/blocks/recurrent.h"

namespace taruca::architectures::granite {
namespace {

ValueId build(const Scope& model) {
    std::optional<RopeId> rope;
    // Granite's files use this key to say whether there is RoPE at all.
    if (model.flag("rope.scaling.finetuned", true)) rope = rotary_embedding(model, Rope::Pairing::adjacent);
    const double share = model.factor("residual_scale");
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        const Input normed = rms_norm(layer, "attn_norm", x);
        AttentionOptions heads{.sinks = layer.has_tensor("attn_sinks")};
        if (follows_pattern(layer, "attention.rope_pattern")) heads.rope = rope;
        x += scaled(layer, share,
                    lacks_attention(layer) ? state_space(layer, normed) : attention(layer, normed, heads));
        x += scaled(layer, share,
                    feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x), {.renormalize = true}));
    }
    return logits(model, rms_norm(model, "output_norm", x), 1.0 / model.factor("logit_scale"));
}

// llama.cpp wants the shared expert's gate and up fused in one architecture, and apart in the others.
void map_stacked_experts(const Mapping& layer, int width, bool fuses_shared = false) {
    if (layer.has("block_sparse_moe.experts.gate_up_proj")) {
        map_experts(layer, width, {.block = "block_sparse_moe", .router = "router"});
    } else {
        map_expert_counts(layer, width);
        layer.rename("block_sparse_moe.router.layer", "ffn_gate_inp");
        map_gate_and_up(layer, "block_sparse_moe.input_linear", width, "_exps");
        layer.rename("block_sparse_moe.output_linear", "ffn_down_exps");
    }
    if (const int shared = layer.size("shared_intermediate_size", {.min = 0, .fallback = 0}); shared > 0) {
        layer.set("expert_shared_feed_forward_length", shared);
        if (fuses_shared) {
            layer.rename("shared_mlp.input_linear", "ffn_up_shexp");
        } else {
            map_gate_and_up(layer, "shared_mlp.input_linear", shared, "_shexp");
        }
        layer.rename("shared_mlp.output_linear", "ffn_down_shexp");
    }
}

void map_granite_frame(const Mapping& model) {
    model.assume({{"attention_multiplier", 1}, {"logits_scaling", 1}});
    map_decoder(model);
    model.set_factor("embedding_scale", "embedding_multiplier");
    model.set_factor("attention.scale", "attention_multiplier");
    model.set_factor("residual_scale", "residual_multiplier");
    model.set_factor("logit_scale", "logits_scaling");
}

void map(const Mapping& model) {
    map_granite_frame(model);
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.reorder_for = Rope::Pairing::adjacent});
        if (model.config().text("model_type") == "granite") {
            map_feed_forward(layer);
        } else {
            map_stacked_experts(layer, model.size("intermediate_size"));
        }
    }
}

void map_windowed(const Mapping& model) {
    const bool is_dense = model.config().text("model_type") == "granite_swa";
    if (is_dense)
        model.assume({{"rms_norm_eps", 1e-5}, {"num_key_value_heads", 4}, {"tie_word_embeddings", true}});
    model.assume({{"sliding_window", 128}});
    map_granite_frame(model);
    map_sliding_window(model);
    if (!model.config().contains("layer_types"))
        model.set_by_layer("attention.sliding_window_pattern",
                           [](const Mapping& layer) { return layer.layer_index() % 4 != 0 ? 1 : 0; });
    const double base = model.number_set("rope.freq_base", 0);
    model.set_by_layer("attention.rope_pattern", [&](const Mapping& layer) {
        const double own = layer.number("layer_rope_theta", {.min = 0, .max = 1e12, .fallback = base});
        if (own != 0 && own != base) model.forbid("layer_rope_theta");
        return own != 0 ? 1 : 0;
    });
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.reorder_for = Rope::Pairing::adjacent});
        layer.move("self_attn.sinks", "attn_sinks.weight");
        if (is_dense) {
            map_feed_forward(layer);
        } else {
            map_stacked_experts(layer, model.size("intermediate_size"), true);
        }
    }
}

void map_hybrid(const Mapping& model) {
    model.allow_only("position_embedding_type", {"rope", "nope"});
    model.assume({{"num_local_experts", 8}, {"shared_intermediate_size", 1024}});
    map_granite_frame(model);
    model.set("rope.scaling.finetuned", model.holds("position_embedding_type", {"rope"}));
    const auto size = [&](const char* key, int fallback) {
        return model.size(key, {.max = max_head_size, .fallback = fallback});
    };
    const int heads = size("mamba_n_heads", 128);
    const int inner = model.size("mamba_expand", {.max = 64, .fallback = 2}) * model.size("hidden_size");
    map_state_space_sizes(model, {.heads = heads,
                                  .head_size = inner / heads,
                                  .groups = size("mamba_n_groups", 1),
                                  .state_size = size("mamba_d_state", 256),
                                  .taps = size("mamba_d_conv", 4)});
    if (model.config().contains("layers_block_type"))
        model.assume({{"layer_types", model.config().texts("layers_block_type")}});
    const Settings::Integers recurrent = layers_of_type(model, "linear_attention", {});
    mark_recurrent_layers(model, recurrent);
    for (const Mapping& layer : model.layers()) {
        if (recurrent[layer.layer_index()] != 0) {
            map_state_space(layer, "mamba");
        } else {
            map_attention(layer, {.reorder_for = Rope::Pairing::adjacent});
        }
        if (model.size("num_local_experts", {.min = 0}) > 0) {
            map_stacked_experts(layer, model.size("intermediate_size"));
        } else {
            const int width = model.copy_size("feed_forward_length", {"shared_intermediate_size"});
            map_gate_and_up(layer, "shared_mlp.input_linear", width);
            layer.rename("shared_mlp.output_linear", "ffn_down");
        }
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"granite", {"granite"}, build, map},
            {"granitemoe", {"granitemoe", "granitemoeshared"}, build, map},
            {"granite_swa", {"granite_swa", "granitemoe_swa"}, build, map_windowed},
            {"granitehybrid", {"granitemoehybrid"}, build, map_hybrid}};
}

}  // namespace taruca::architectures::granite
