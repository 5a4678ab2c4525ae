// Sarvam 30B and Param 2: Qwen3's attention in one matrix, and DeepSeek V3's experts.

#include "models/architecture.h"
#include "models/blocks/expert_decoder.h"

namespace taruca::architectures::bailingmoe2 {
namespace {

ValueId build(const Scope& model) {
    return expert_decoder(model, {.heads = {.qk_norm = QkNorm::each_head}});
}

void map(const Mapping& model) {
    const bool is_param = model.config().text("model_type") == "param2moe";
    model.assume({{"rope_theta", is_param ? 5e5 : 8e6},
                  {"num_key_value_heads", is_param ? 8 : 4},
                  {"n_shared_experts", is_param ? 2 : 1},
                  {"tie_word_embeddings", is_param},
                  {"head_dim", 64},
                  {"first_k_dense_replace", 1},
                  {"routed_scaling_factor", 2.5},
                  {"norm_topk_prob", true}});
    model.allow_only("use_qk_norm", {true});
    model.allow_only("score_function", {"sigmoid"});
    map_decoder(model, {.rope = {.partial = true}, .embedding = "word_embeddings"});
    map_routing(model, gating::sigmoid);
    for (const Mapping& layer : model.layers()) {
        layer.rename("attention.query_key_value", "attn_qkv");
        layer.rename("attention.query_layernorm", "attn_q_norm");
        layer.rename("attention.key_layernorm", "attn_k_norm");
        layer.rename("attention.dense", "attn_output");
        map_loaded_names(layer, {{"self_attn.q_proj", "attn_q"},
                                 {"self_attn.k_proj", "attn_k"},
                                 {"self_attn.v_proj", "attn_v"},
                                 {"self_attn.o_proj", "attn_output"}});
        map_feed_forward_or_experts(layer,
                                    {.selection_bias = "gate.expert_bias", .shared = "shared_experts"});
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"bailingmoe2", {"sarvam_moe", "param2moe"}, build, map}};
}

}  // namespace taruca::architectures::bailingmoe2
