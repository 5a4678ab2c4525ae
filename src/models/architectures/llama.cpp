// Llama 1 to 3, Mistral, Mixtral, and others that differ only in their defaults.

#include "models/architecture.h"

namespace taruca::architectures::llama {
namespace {

ValueId build(const Scope& model) {
    const RopeId rope = rotary_embedding(model, Rope::Pairing::adjacent);
    const bool has_experts = model.size("expert_count", {.min = 0, .fallback = 0}) > 0;
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += attention(layer, rms_norm(layer, "attn_norm", x), {.rope = rope});
        const Input normed = rms_norm(layer, "ffn_norm", x);
        x += has_experts ? experts(layer, normed, {.renormalize = true}) : feed_forward(layer, normed);
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void assume_defaults(const Mapping& model, std::string_view type) {
    if (type == "mixtral") model.assume({{"rms_norm_eps", 1e-5}, {"rope_theta", 1e6}});
    if (type == "helium") model.assume({{"rms_norm_eps", 1e-8}, {"rope_theta", 1e5}, {"head_dim", 128}});
    if (type == "internlm3")
        model.assume({{"rms_norm_eps", 1e-5}, {"num_key_value_heads", 2}, {"head_dim", 128}});
    if (type == "cwm") {
        Settings::Texts types(model.size("num_hidden_layers", {.max = max_layers}), "sliding_attention");
        for (size_t layer = 0; layer < types.size(); layer += 4) types[layer] = "full_attention";
        model.assume({{"rms_norm_eps", 1e-5},
                      {"num_key_value_heads", 8},
                      {"head_dim", 128},
                      {"rope_theta", 1e6},
                      {"sliding_window", 8192},
                      {"layer_types", types}});
        assume_rope(model,
                    {{"rope_type", "llama3"}, {"factor", 16}, {"original_max_position_embeddings", 8192}});
    }
    if (type == "iquestcoder") {
        model.forbid("clip_qkv");
        model.assume({{"rms_norm_eps", 1e-5}, {"num_key_value_heads", 8}, {"head_dim", 128}});
    }
}

void map(const Mapping& model) {
    const std::string_view type = model.config().text("model_type");
    assume_defaults(model, type);
    map_decoder(model);
    if (type == "mistral" || type == "ministral" || type == "cwm" ||
        (type == "mixtral" && model.config().contains("sliding_window")))
        map_sliding_window(model);
    for (const Mapping& layer : model.layers()) {
        map_attention(
            layer, {.reorder_for = type == "helium" ? std::nullopt : std::optional(Rope::Pairing::adjacent)});
        if (type == "mixtral") {
            map_experts(layer, model.size("intermediate_size"),
                        {.block = "block_sparse_moe", .gate = "w1", .up = "w3", .down = "w2"});
        } else {
            map_feed_forward(layer);
        }
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"llama",
             {"llama", "mistral", "ministral", "mixtral", "helium", "internlm3", "iquestcoder", "cwm"},
             build,
             map}};
}

}  // namespace taruca::architectures::llama
