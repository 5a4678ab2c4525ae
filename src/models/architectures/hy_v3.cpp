// Hy3: Qwen3's attention, and DeepSeek V3's experts without groups.

#include "models/architecture.h"
#include "models/blocks/expert_decoder.h"
#include "models/blocks/mtp.h"

namespace taruca::architectures::hy_v3 {
namespace {

ValueId build(const Scope& model) {
    return expert_decoder(model, {.heads = {.qk_norm = QkNorm::each_head}});
}

void map(const Mapping& model) {
    model.assume({{"rope_theta", 11158840},
                  {"rms_norm_eps", 1e-5},
                  {"num_key_value_heads", 8},
                  {"head_dim", 128},
                  {"first_k_dense_replace", 1},
                  {"router_scaling_factor", 2.826}});
    // transformers ignores these.
    for (const char* key : {"route_norm", "qk_norm", "moe_router_use_sigmoid"}) model.allow_only(key, {true});
    map_decoder(model);
    map_mtp_head(model);
    model.set("expert_gating_func", gating::sigmoid);
    model.set("expert_weights_norm", true);
    model.set_factor("expert_weights_scale", "router_scaling_factor");
    model.set("expert_shared_feed_forward_length", int64_t{model.size("moe_intermediate_size")} *
                                                       model.size("num_shared_experts", {.fallback = 1}));
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qk_norm = true});
        map_feed_forward_or_experts(layer, {.router = "router.gate", .shared = "shared_mlp"});
        if (!is_leading_dense_layer(layer)) layer.move("mlp.expert_bias", "exp_probs_b");
        if (layer.has("final_layernorm.weight")) layer.rename("final_layernorm", "nextn.shared_head_norm");
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"hy_v3", {"hy_v3"}, build, map}};
}

}  // namespace taruca::architectures::hy_v3
