#include "models/blocks/post_norm_encoder.h"

#include <fmt/format.h>

#include "models/blocks/embedding_head.h"
#include "models/blocks/experts.h"
#include "models/blocks/row_arithmetic.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

void normalize_stream(const Scope& scope, std::string_view name, const Residual& x) {
    scope.append(Combine{.input = layer_norm(scope, name, x), .output = x.value});
}

void add_token_types(const Scope& model, const Residual& x) {
    const int count = model.embedding()->token_types;
    if (count == 0) return;
    const MatrixId table = model.matrix("token_types", {model.plan().width(x.value), count});
    model.append(
        Embed{.table = table, .output = x.value, .by_position = true, .accumulate = true, .axis = 1});
}

std::string experts_bias_key(int layer) {
    return fmt::format("taruca.experts_bias.{}", layer);
}

void add_experts_bias(const Scope& layer, const Residual& x) {
    const std::string key = experts_bias_key(layer.layer_index());
    if (!layer.has_setting(key)) return;
    const std::vector<double> numbers = layer.numbers(key);
    const Tensor bias =
        tensor_from_floats(key, {std::ssize(numbers)}, std::vector<float>(numbers.begin(), numbers.end()));
    check_shape(bias, std::vector<int64_t>{layer.plan().width(x.value)});
    layer.append(Combine{.input = constant_rows(layer, x.value, layer.plan().vectors.add(bias)),
                         .output = x.value,
                         .accumulate = true});
}

}  // namespace

ValueId post_norm_encoder(const Scope& model, const AttentionOptions& attention_options,
                          const FeedForwardOptions& feed_forward_options) {
    Residual x = embed(model);
    add_token_types(model, x);
    if (!attention_options.rope) add_learned_positions(model, x);
    normalize_stream(model, "token_embd_norm", x);
    for (const Scope& layer : model.layers()) {
        x += attention(layer, {x.value}, attention_options);
        normalize_stream(layer, "attn_output_norm", x);
        x += feed_forward_or_experts(layer, {x.value},
                                     {.renormalize = false,
                                      .activation = feed_forward_options.activation,
                                      .gated = feed_forward_options.gated});
        add_experts_bias(layer, x);
        normalize_stream(layer, "layer_output_norm", x);
    }
    return hidden_states(model, {x.value});
}

void map_experts_bias(const Mapping& layer, std::string_view from) {
    const Tensor bias = layer.take(from);
    if (is_stand_in(bias)) return;
    check_shape(bias, std::vector<int64_t>{layer.size_set("embedding_length")});
    const std::vector<float> values = read_floats(bias);
    layer.set(experts_bias_key(layer.layer_index()), Settings::Numbers(values.begin(), values.end()));
}

}  // namespace taruca
