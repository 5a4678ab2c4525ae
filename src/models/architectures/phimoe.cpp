// Phi-3.5-MoE: Mixtral with LayerNorms, biases and LongRoPE, whose two experts SparseMixer weighs.

#include "models/architecture.h"

namespace taruca::architectures::phimoe {
namespace {

constexpr Allowed<double> allowed_jitter{.min = 0, .max = 1e6, .fallback = 0.01};

ValueId build(const Scope& model) {
    model.assume({{"attention.layer_norm_epsilon",
                   model.number("attention.layer_norm_rms_epsilon", {.min = 0, .max = 1})}});
    const RopeId rope = rotary_embedding(model, Rope::Pairing::half);
    const auto gap = static_cast<float>(2 * model.number("taruca.router_jitter", allowed_jitter));
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += attention(layer, layer_norm(layer, "attn_norm", x), {.rope = rope});
        x += experts(layer, layer_norm(layer, "ffn_norm", x), {.renormalize = false, .rival_gap = gap});
    }
    return logits(model, layer_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    model.forbid("layer_types");
    model.allow_only("num_experts_per_tok", {2});
    model.assume({{"rms_norm_eps", 1e-5},
                  {"rope_theta", 1e6},
                  {"num_key_value_heads", 8},
                  {"num_experts_per_tok", 2},
                  {"max_position_embeddings", 131072}});
    map_decoder(model);
    if (model.config().contains("sliding_window")) map_sliding_window(model);
    model.set("taruca.router_jitter", model.number("router_jitter_noise", allowed_jitter));
    const std::string type_key = model.first_key({rope_key(model, "rope_type"), rope_key(model, "type")});
    if (!model.holds(type_key, {"default"}) && model.config().contains(rope_key(model, "short_mscale"))) {
        const double magnitude = model.number(rope_key(model, "short_mscale"), {.min = 1e-6, .max = 1e6});
        model.allow_only(type_key, {"longrope"});
        model.allow_only(rope_key(model, "long_mscale"), {magnitude});
        model.set("rope.scaling.attn_factor", magnitude);
    }
    for (const Mapping& layer : model.layers()) {
        map_attention(layer);
        map_experts(layer, model.size("intermediate_size"),
                    {.block = layer.has("mlp.router.weight") ? "mlp" : "block_sparse_moe",
                     .router = layer.has("mlp.router.weight") ? "router" : "gate",
                     .gate = "w1",
                     .up = "w3",
                     .down = "w2"});
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"phimoe", {"phimoe"}, build, map}};
}

}  // namespace taruca::architectures::phimoe
