// GPT-NeoX and Pythia: LayerNorm, GELU with no gate, RoPE on part of each head, and usually parallel blocks.

#include "models/architecture.h"
#include "models/blocks/layer_norm_decoder.h"

namespace taruca::architectures::gptneox {
namespace {

ValueId build(const Scope& model) {
    return layer_norm_decoder(model, {.feed_forward = plain_gelu(model, "gelu"),
                                      .parallel = model.flag("use_parallel_residual", true)});
}

void map(const Mapping& model) {
    const Settings& config = model.config();
    model.assume({{"layer_norm_eps", 1e-5},
                  {"rope_theta", config.number("rotary_emb_base", 1e4)},
                  {"partial_rotary_factor", config.number("rotary_pct", 0.25)}});
    map_decoder(model, {.activations = map_gelu(model),
                        .epsilon_key = "layer_norm_eps",
                        .layer_norm = true,
                        .rope = {.partial = true},
                        .embedding = "embed_in",
                        .output = model.has("lm_head.weight") ? "lm_head" : "embed_out",
                        .output_norm = {"final_layer_norm", "output_norm"}});
    model.set("use_parallel_residual", config.flag("use_parallel_residual", true));
    for (const Mapping& layer : model.layers()) {
        layer.rename("attention.query_key_value", "attn_qkv", ungroup_heads(layer));
        layer.rename("attention.dense", "attn_output");
        map_feed_forward(layer, {.gate = "", .up = "dense_h_to_4h", .down = "dense_4h_to_h"});
        for (const char* mask : {"attention.bias", "attention.masked_bias"}) layer.ignore(mask);
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"gptneox", {"gpt_neox"}, build, map}};
}

}  // namespace taruca::architectures::gptneox
