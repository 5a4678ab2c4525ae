// Hunyuan: Qwen3 whose norms of queries and keys follow RoPE. The larger model has experts, beside a shared
// one.

#include "models/architecture.h"
#include "models/blocks/expert_decoder.h"

namespace taruca::architectures::hunyuan {
namespace {

ValueId build(const Scope& model) {
    return expert_decoder(model, {.heads = {.qk_norm = QkNorm::each_head, .rope_first = true},
                                  .experts = {.renormalize = true}});
}

void map_common(const Mapping& model) {
    // transformers ignores these, and Tencent's code does not.
    model.allow_only("use_qk_norm", {true});
    for (const char* key : {"use_cla", "use_mla"}) model.allow_only(key, {false});
    model.assume({{"rms_norm_eps", 1e-5}});
    map_decoder(model, {.rope = {.alpha = true}});
    for (const Mapping& layer : model.layers())
        map_attention(layer, {.qk_norm = true,
                              .names = {.query_norm = "query_layernorm", .key_norm = "key_layernorm"}});
}

void map(const Mapping& model) {
    map_common(model);
    for (const Mapping& layer : model.layers()) map_feed_forward(layer);
}

void map_with_experts(const Mapping& model) {
    model.assume({{"moe_topk", model.size("num_experts_per_tok", {.fallback = 1})}});
    map_common(model);
    const int width = model.copy_size("expert_shared_feed_forward_length", {"intermediate_size"});
    for (const Mapping& layer : model.layers()) {
        if (layer.size("moe_topk") != model.layer(0).size("moe_topk")) model.forbid("moe_topk");
        map_experts(layer, width, {.router = "gate.wg", .shared = "shared_mlp"});
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"hunyuan-dense", {"hunyuan_v1_dense"}, build, map},
            {"hunyuan-moe", {"hunyuan_v1_moe"}, build, map_with_experts}};
}

}  // namespace taruca::architectures::hunyuan
