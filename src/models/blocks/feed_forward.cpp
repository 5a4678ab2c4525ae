#include "models/blocks/feed_forward.h"

#include "base/error.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

void map_matrices(const Mapping& layer, const FeedForwardNames& names, std::string_view suffix) {
    for (const Rename& name : {Rename{names.gate, "gate"}, {names.up, "up"}, {names.down, "down"}}) {
        if (name.from.empty()) continue;
        const std::string from = fmt::format("{}.{}", names.block, name.from);
        if (layer.config().flag("mlp_bias", false)) layer.take(from + ".bias");
        layer.rename(from, fmt::format("ffn_{}{}", name.to, suffix));
    }
}

}  // namespace

Function named_function(const Scope& scope, std::string_view key, std::string_view fallback) {
    using enum Function;
    constexpr std::pair<std::string_view, Function> known[] = {
        {"gelu", gelu},           {"gelu_new", gelu_tanh}, {"gelu_pytorch_tanh", gelu_tanh},
        {"gelu_fast", gelu_tanh}, {"relu", relu},          {"silu", silu},
        {"swish", silu},          {"tanh", tanh},          {"linear", identity}};
    const std::string_view name = scope.text(key, fallback);
    for (const auto& [spelling, function] : known) {
        if (spelling == name) return function;
    }
    fail(ErrorKind::unsupported, "the model's setting {} is '{}', which Taruca does not support",
         scope.full_key(key), name);
}

Activation clamped(const Scope& layer, std::string_view key, Activation activation) {
    if (const float limit = layer.factor(key, 0); limit != 0) {
        activation.result_limit = activation.up_limit = limit;
    }
    return activation;
}

Activation clamped_before_silu(const Scope& layer) {
    return {.gate_limit = layer.factor("swiglu_clamp_exp", Activation::unlimited)};
}

void map_clamps(const Mapping& model) {
    const Settings::Numbers limits(model.size_set("block_count"),
                                   model.number("swiglu_limit", {.min = 1e-6, .max = 1e6, .fallback = 10}));
    for (const char* key : {"swiglu_clamp_exp", "swiglu_clamp_shexp"}) model.set(key, limits);
}

Branch feed_forward(const Scope& layer, const Input& input, const FeedForwardOptions& options) {
    const std::string suffix = options.shared_expert ? "_shexp" : "";
    const std::string gate = "ffn_gate" + suffix;
    const std::string up = "ffn_up" + suffix;
    const std::string down = "ffn_down" + suffix;
    const int width = layer.plan().width(input.value);
    // Files state a shared expert's width in several ways or not at all, and some misstate the others'.
    const int64_t hidden_width = layer.tensor(down).row_length();
    if (options.gated && !layer.has_tensor(gate) && layer.tensor(up).row_count() != hidden_width) {
        layer.split(up, {{gate, hidden_width}, {up, hidden_width}});
    }
    GatedProject hidden{.input = input,
                        .gate = layer.linear(options.gated ? gate : up, width, hidden_width),
                        .output = layer.plan().add_value(hidden_width),
                        .activation = clamped(layer, "swiglu_clamp_shexp", options.activation)};
    if (options.gated) hidden.up = layer.linear(up, width, hidden_width);
    layer.append(hidden);
    return project_to_stream(layer, down, hidden.output);
}

void map_feed_forward(const Mapping& layer, const FeedForwardNames& names) {
    map_matrices(layer, names, "");
}

void map_shared_expert(const Mapping& layer, const FeedForwardNames& names) {
    map_matrices(layer, names, "_shexp");
}

void map_gate_and_up(const Mapping& layer, std::string_view from, int width, std::string_view suffix) {
    for (int64_t first = 0; const std::string_view name : {"gate", "up"}) {
        layer.rename(from, fmt::format("ffn_{}{}", name, suffix), [&](const Tensor& both) {
            if (both.shape[row_axis(both)] == 2 * width) return slice_rows(both, first, width);
            fail("the tensor {} has the shape {}, but the model's settings call for {} rows", both.name,
                 format_shape(both.shape), 2 * width);
        });
        first += width;
    }
}

}  // namespace taruca
