// Llama 4: most layers have RoPE and see their own chunk; the rest have no RoPE and see everything. An
// expert's weight multiplies its input.

#include <algorithm>
#include <utility>

#include "models/architecture.h"

namespace taruca::architectures::llama4 {
namespace {

ValueId build(const Scope& model) {
    model.assume({{"attention.sliding_window", 8192}, {"attention.sliding_window_pattern", 4}});
    const bool has_chunks = model.size("attention.sliding_window", {.min = 0}) > 0;
    model.assume({{"attention.rope_pattern", has_chunks ? 4 : 0}, {"attention.temperature_scale", 0.1}});
    // GGUF has no key for this norm. Of the published models, the one with 128 experts lacks it.
    const int experts = model.size("expert_count", {.min = 0, .fallback = 0});
    const bool has_norm = model.flag("taruca.qk_norm", experts != 128);

    // The norm really follows RoPE. A rotation makes no difference to it, and of a magnitude m all that it
    // leaves is its epsilon divided by m * m.
    const RopeId rope = rotary_embedding(model, Rope::Pairing::adjacent);
    const float magnitude = has_norm ? std::exchange(model.plan().ropes[rope].magnitude, 1.0F) : 1;
    const AttentionOptions near{.rope = rope,
                                .qk_norm = has_norm ? QkNorm::each_head_unweighted : QkNorm::none,
                                .qk_epsilon_factor = 1 / (magnitude * magnitude),
                                .chunked = true};
    const AttentionOptions far{
        .temperature =
            QueryTemperature{.scale = model.factor("attention.temperature_scale", 0),
                             .length = model.size("attention.temperature_length", {.fallback = 8192}),
                             .offset = 1},
        .chunked = true};
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += attention(layer, rms_norm(layer, "attn_norm", x),
                       follows_pattern(layer, "attention.rope_pattern") ? near : far);
        x += feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x),
                                     {.renormalize = false, .gating = gating::sigmoid, .weigh_input = true});
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

bool has_experts(const Mapping& layer) {
    if (layer.config().contains("moe_layers")) {
        return std::ranges::count(layer.config().integers("moe_layers"), layer.layer_index()) > 0;
    }
    const int step = layer.size("interleave_moe_layer_step", {.min = 0});
    return step > 0 && (layer.layer_index() + 1) % step == 0;
}

void map(const Mapping& model) {
    const Settings& config = model.config();
    model.assume(
        {{"rms_norm_eps", 1e-5}, {"rope_theta", 5e5}, {"head_dim", 128}, {"interleave_moe_layer_step", 1}});
    model.assume({{"attention_chunk_size", 8192}, {"attn_scale", 0.1}, {"floor_scale", 8192}});
    map_decoder(model);
    model.copy_size("feed_forward_length", {"intermediate_size_mlp"});
    model.copy_size("interleave_moe_layer_step", {"interleave_moe_layer_step"}, {.min = 0});
    model.set("taruca.qk_norm", config.flag("use_qk_norm", true));
    model.set_by_layer("attention.rope_pattern", has_rope);
    model.copy_size("attention.sliding_window", {"attention_chunk_size"}, {.min = 0, .fallback = 0});
    model.set_by_layer("attention.sliding_window_pattern", has_rope);
    if (config.contains("layer_types")) {
        model.set("attention.sliding_window_pattern", layers_of_type(model, "chunked_attention", {}));
    }
    // The first configs hold 4 here, for true.
    const bool tuned = !model.holds("attn_temperature_tuning", {false, 0});
    model.set("attention.temperature_scale", tuned ? model.number("attn_scale", {.min = 0}) : 0.0);
    model.copy_size("attention.temperature_length", {"floor_scale"});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer);
        if (layer.has("feed_forward.gate_proj.weight") || !has_experts(layer)) {
            map_feed_forward(layer, {.block = "feed_forward"});
        } else {
            map_experts(layer, model.size("intermediate_size"),
                        {.block = "feed_forward",
                         .router = "router",
                         .shared = "shared_expert",
                         .inputs_first = true});
        }
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"llama4", {"llama4", "llama4_text"}, build, map}};
}

}  // namespace taruca::architectures::llama4
