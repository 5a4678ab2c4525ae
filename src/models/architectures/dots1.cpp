// dots.llm1: Qwen3's attention, and DeepSeek V3's experts.

#include "models/architecture.h"
#include "models/blocks/expert_decoder.h"

namespace taruca::architectures::dots1 {
namespace {

ValueId build(const Scope& model) {
    return expert_decoder(model, {.heads = {.qk_norm = QkNorm::each_head}});
}

void map(const Mapping& model) {
    model.assume({{"num_key_value_heads", 32}, {"topk_group", 1}});
    model.allow_only("scoring_func", {"sigmoid", "noaux_tc"});
    map_decoder(model);
    map_routing(model, gating::sigmoid);
    map_sliding_window(model, {.first_layer = model.size("max_window_layers", {.min = 0, .fallback = 62})});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qk_norm = true});
        map_feed_forward_or_experts(layer, deepseek_experts);
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"dots1", {"dots1"}, build, map}};
}

}  // namespace taruca::architectures::dots1
