// StableLM and Stable Code: Llama with LayerNorm, and RoPE on a quarter of each head. In the largest, the
// blocks are parallel, and each head has its own norms.

#include <fmt/format.h>

#include "models/architecture.h"
#include "models/blocks/layer_norm_decoder.h"
#include "tensor/tensor_transforms.h"

namespace taruca::architectures::stablelm {
namespace {

ValueId build(const Scope& model) {
    return layer_norm_decoder(model, {});
}

void map_head_norms(const Mapping& layer, char kind, int heads) {
    std::vector<Tensor> norms(heads);
    for (int head = 0; head < heads; ++head)
        norms[head] = layer.take(fmt::format("self_attn.{}_layernorm.norms.{}.weight", kind, head));
    const int size = layer.size_set("attention.key_length");
    for (Tensor& norm : norms) norm = reshaped(norm, {size, 1});
    layer.put(fmt::format("attn_{}_norm.weight", kind), reshaped(stack(std::move(norms)), {size, heads}));
}

void map(const Mapping& model) {
    model.assume({{"num_key_value_heads", 32},
                  {"layer_norm_eps", 1e-5},
                  {"partial_rotary_factor", 0.25},
                  {"max_position_embeddings", 4096}});
    DecoderMapping frame{.epsilon_key = "layer_norm_eps", .layer_norm = true, .rope = {.partial = true}};
    if (model.config().flag("use_parallel_residual", false)) frame.norms.pop_back();
    map_decoder(model, frame);
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qkv_biases = model.config().flag("use_qkv_bias", false)});
        map_feed_forward(layer);
        if (!model.config().flag("qk_layernorm", false)) continue;
        map_head_norms(layer, 'q', layer.size("num_attention_heads", {.max = max_head_size}));
        map_head_norms(layer, 'k', layer.size("num_key_value_heads", {.max = max_head_size}));
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"stablelm", {"stablelm"}, build, map}};
}

}  // namespace taruca::architectures::stablelm
