#include "models/blocks/layer_norm_decoder.h"

#include "tensor/tensor_transforms.h"

namespace taruca {

ValueId layer_norm_decoder(const Scope& model, const LayerNormDecoderOptions& options) {
    const RopeId rope = rotary_embedding(model, options.pairing);
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        const auto normed_by = [&](const char* name) {
            return layer_norm(layer, layer.has_tensor(name) ? name : "attn_norm", x, options.bias);
        };
        AttentionOptions heads{.qk_norm =
                                   layer.has_tensor("attn_q_norm") ? QkNorm::own_layer_norms : QkNorm::none};
        if (!options.rope_only_in_windows || is_windowed(layer)) heads.rope = rope;
        const Branch attended = attention(layer, normed_by("attn_norm_2"), heads);
        const bool parallel = options.parallel || !layer.has_tensor("ffn_norm");
        if (!parallel) x += attended;
        const Branch fed = feed_forward(layer, normed_by("ffn_norm"), options.feed_forward);
        x += parallel ? sum(attended, fed) : fed;
    }
    return logits(model, layer_norm(model, "output_norm", x, options.bias), model.factor("logit_scale"));
}

FeedForwardOptions plain_gelu(const Scope& model, std::string_view usual) {
    return {.activation = {named_function(model, "taruca.activation", usual)}, .gated = false};
}

std::vector<Settings::Value> map_gelu(const Mapping& model, std::string_view key) {
    if (model.config().contains(key)) model.set("taruca.activation", std::string(model.config().text(key)));
    return {"gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh"};
}

Mapping::Transform ungroup_heads(const Mapping& layer) {
    const int heads = layer.size_set("attention.head_count");
    const int groups = layer.size_set("attention.head_count_kv");
    const int stride = heads / groups + 2;
    std::vector<int64_t> order(heads + 2 * groups);
    for (int head = 0; head < heads; ++head) order[head] = head + 2 * (int64_t{head} * groups / heads);
    for (int group = 0; group < groups; ++group) {
        order[heads + group] = (group + 1) * stride - 2;
        order[heads + groups + group] = (group + 1) * stride - 1;
    }
    return [order, size = layer.size_set("embedding_length") / heads](const Tensor& fused) {
        return gather_rows(fused, order, size);
    };
}

}  // namespace taruca
