// MiniCPM5 with experts: gated attention, and DeepSeek V3's experts.

#include "models/architecture.h"
#include "models/blocks/expert_decoder.h"

namespace taruca::architectures::minicpm5_moe {
namespace {

ValueId build(const Scope& model) {
    return expert_decoder(model, {.heads = {.gate = AttentionGate::beside_queries}});
}

void map(const Mapping& model) {
    model.assume({{"rope_theta", 5e6},
                  {"num_key_value_heads", 2},
                  {"head_dim", 128},
                  {"first_k_dense_replace", 1},
                  {"routed_scaling_factor", 3.66},
                  {"norm_topk_prob", true}});
    model.allow_only("use_gated_attention", {true});
    map_decoder(model);
    map_routing(model, gating::sigmoid);
    for (const Mapping& layer : model.layers()) {
        map_attention(layer);
        map_loaded_names(layer, {{"self_attn.q_gate_proj", "attn_q"}});
        map_feed_forward_or_experts(layer, deepseek_experts);
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"minicpm5_moe", {"minicpm5_moe"}, build, map}};
}

}  // namespace taruca::architectures::minicpm5_moe
