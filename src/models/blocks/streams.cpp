#include "models/blocks/streams.h"

namespace taruca {
namespace {

constexpr int max_streams = 64;
constexpr int max_iterations = 1000;

int stream_count(const Scope& scope) {
    return scope.size("hyper_connection.count", {.max = max_streams});
}

Residual mix_into_one(const Scope& scope, ValueId streams, std::optional<Combine::Gate> weights,
                      float scale = 1) {
    const int size = scope.size("embedding_length");
    const ValueId mixed = scope.plan().add_value(size);
    scope.append(MixStreams{streams, mixed, size, weights, scale});
    return {mixed};
}

void add_to_streams(const Scope& layer, const Branch& branch, const Residual& streams, Combine::Gate weights,
                    float scale) {
    const ValueId result = evaluate(layer, branch);
    layer.append(MixStreams{result, streams.value, layer.plan().width(result), weights, scale, true});
}

// Both projections and the mean divide by the count, so the normalised streams are divided once.
Project normalized_streams(const Scope& scope, const std::string& name, const Residual& streams) {
    const ValueId normalized = scope.plan().add_value(scope.plan().width(streams.value));
    scope.append(Combine{.input = {streams.value, stream_norm(scope, name + "_norm")},
                         .output = normalized,
                         .scale = 1 / static_cast<float>(stream_count(scope))});
    return {{normalized}};
}

Residual gate_streams(const Scope& scope, const std::string& name, Project inputs) {
    const int rank = scope.size("hyper_connection.low_rank");
    const ValueId low = add_projection(scope, inputs, name + "_down", rank);
    scope.append(inputs);
    scope.append(Combine{.input = {low}, .output = low, .gate = {{low, Function::sigmoid}}});  // SiLU
    const ValueId gates =
        project(scope, {low}, scope.linear(name + "_up", rank, scope.plan().width(inputs.input.value)));
    return mix_into_one(scope, inputs.input.value, {{gates, Function::sigmoid}});
}

WeighStreams weigh_streams(const Scope& scope, const std::string& name, const Residual& streams,
                           bool writes) {
    Plan& plan = scope.plan();
    const int count = stream_count(scope);
    const int width = plan.width(streams.value);
    const int logits = count * (writes ? 2 + count : 1);
    WeighStreams weigh{
        .logits = project(scope, {streams.value, scope.unweighted_norm(width)},
                          scope.linear(name + "_fn", width, logits)),
        .scales = scope.vector(name + "_scale.weight", {writes ? 3 : 1}),
        .bias = scope.vector(name + "_base.weight", {logits}),
        .epsilon = static_cast<float>(scope.number("hyper_connection.epsilon", {.min = 0, .max = 1})),
        .iterations = scope.size("hyper_connection.sinkhorn_iterations", {.max = max_iterations}),
        .reading = plan.add_value(count)};
    if (writes) {
        weigh.writing = plan.add_value(count);
        weigh.carrying = plan.add_value(count * count);
    }
    scope.append(weigh);
    return weigh;
}

}  // namespace

Residual spread_to_streams(const Scope& model, const Residual& stream) {
    const int size = model.plan().width(stream.value);
    const ValueId streams = model.plan().add_value(size * stream_count(model));
    model.append(MixStreams{stream.value, streams, size});
    return {streams};
}

Residual mean_of_streams(const Scope& scope, const Residual& streams) {
    return mix_into_one(scope, streams.value, {}, 1 / static_cast<float>(stream_count(scope)));
}

Norm stream_norm(const Scope& scope, std::string_view name) {
    const int size = scope.size("embedding_length");
    Norm norm = scope.norm(name, size * stream_count(scope));
    norm.size = size;
    return norm;
}

Residual read_gated_streams(const Scope& scope, const std::string& name, const Residual& streams) {
    return gate_streams(scope, name, normalized_streams(scope, name, streams));
}

void add_to_gated_streams(const Scope& layer, const std::string& name, const Residual& streams,
                          const Block& block) {
    const int count = stream_count(layer);
    const std::string down = name + "_down";
    const std::string inject = name + "_inject";
    layer.split(name + "_down_inject", {{down, layer.size("hyper_connection.low_rank")}, {inject, count}});
    Project inputs = normalized_streams(layer, name, streams);
    const ValueId weights = add_projection(layer, inputs, inject, count);
    add_to_streams(layer, block(gate_streams(layer, name, inputs)), streams, {weights, Function::sigmoid}, 2);
}

void map_gated_streams(const Mapping& scope, const std::string& from, const std::string& to) {
    scope.rename(from + ".hc_norm", to + "_norm", plus_one);
    scope.rename(from + ".input_mix_weight_down", to + "_down");
    scope.rename(from + ".input_mix_weight_up", to + "_up");
    if (scope.has(from + ".block_inject_weight.weight"))
        scope.rename(from + ".block_inject_weight", to + "_inject");
}

Residual read_balanced_streams(const Scope& scope, const std::string& name, const Residual& streams) {
    return mix_into_one(scope, streams.value,
                        {{weigh_streams(scope, name, streams, false).reading, Function::identity}});
}

void add_to_balanced_streams(const Scope& layer, const std::string& name, const Residual& streams,
                             const Block& block) {
    const WeighStreams weights = weigh_streams(layer, name, streams, true);
    const Residual input = mix_into_one(layer, streams.value, {{weights.reading, Function::identity}});
    layer.append(MixStreams{streams.value,
                            streams.value,
                            layer.plan().width(input.value),
                            {{*weights.carrying, Function::identity}}});
    add_to_streams(layer, block(input), streams, {*weights.writing, Function::identity}, 1);
}

void map_balanced_stream_sizes(const Mapping& model) {
    model.copy_size("hyper_connection.count", {"hc_mult"}, {.max = max_streams, .fallback = 4});
    model.copy_size("hyper_connection.sinkhorn_iterations", {"hc_sinkhorn_iters"},
                    {.max = max_iterations, .fallback = 20});
    model.set("hyper_connection.epsilon", model.number("hc_eps", {.min = 0, .max = 1, .fallback = 1e-6}));
}

void map_balanced_streams(const Mapping& scope, const std::string& from, const std::string& to) {
    for (const char* part : {"fn", "base", "scale"}) scope.move(from + part, to + part + ".weight");
}

}  // namespace taruca
