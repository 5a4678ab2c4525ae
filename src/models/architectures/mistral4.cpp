// Mistral Small 4: latent attention whose queries grow beyond the original context, and experts that are
// chosen by softmax, beside a shared one.

#include "models/architecture.h"
#include "models/blocks/latent_attention.h"

namespace taruca::architectures::mistral4 {
namespace {

constexpr double usual_temperature = 0.1;

ValueId build(const Scope& model) {
    // llama.cpp's converter leaves the temperature out.
    model.assume({{"attention.temperature_scale", usual_temperature},
                  {"attention.temperature_length", original_context(model)}});
    const LatentOptions options = latent_positions(model);
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += latent_attention(layer, rms_norm(layer, "attn_norm", x), options);
        x += feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x), {.renormalize = false});
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    model.allow_only("rope_interleave", {true});
    model.allow_only("n_group", {1});
    model.assume({{"kv_lora_rank", 256},
                  {"q_lora_rank", 1024},
                  {"qk_rope_head_dim", 64},
                  {"qk_nope_head_dim", 64},
                  {"n_shared_experts", 1},
                  {"first_k_dense_replace", 0},
                  {"norm_topk_prob", true},
                  {"max_position_embeddings", 1048576}});
    assume_rope(model, {{"rope_type", "yarn"},
                        {"factor", 128},
                        {"original_max_position_embeddings", 8192},
                        {"mscale", 1},
                        {"mscale_all_dim", 1},
                        {"llama_4_scaling_beta", usual_temperature}});
    // Here the share that turns is counted of the whole head.
    const int rotated = model.size("qk_rope_head_dim", {.max = max_head_size});
    const int head_size = rotated + model.size("qk_nope_head_dim", {.max = max_head_size});
    model.assume({{"partial_rotary_factor", 1.0 * rotated / head_size}});
    map_decoder(model, {.rope = {.partial = true, .head_size = head_size}});
    map_latent_sizes(model);
    model.set("attention.value_length", model.size_set("attention.kv_lora_rank"));
    map_latent_positions(model);
    model.set("attention.temperature_scale",
              model.number(rope_key(model, "llama_4_scaling_beta"), {.min = 0, .fallback = 0}));
    model.copy_size("attention.temperature_length", {rope_key(model, "original_max_position_embeddings")});
    map_routing(model, gating::softmax);
    for (const Mapping& layer : model.layers()) {
        map_latent_attention(layer);
        map_feed_forward_or_experts(layer, {.shared = "shared_experts"});
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"mistral4", {"mistral4"}, build, map}};
}

}  // namespace taruca::architectures::mistral4
