#include "models/blocks/alternating_updates.h"

#include <fmt/format.h>

#include <cmath>

#include "models/blocks/row_arithmetic.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

constexpr Allowed<int> allowed_streams{.min = 2, .max = 16, .fallback = 4};

// Each input goes through its own matrix of the stack, and then gets the magnitude of `target`.
Streams project_streams(const Scope& model, std::string_view stack, std::span<const Residual> inputs,
                        const Residual& target) {
    constexpr float min_mean_square = 1e-5F;  // a smaller projection is scaled as if it had this
    Plan& plan = model.plan();
    const int width = plan.width(target.value);
    const auto count = static_cast<int>(inputs.size());
    const ProjectHeads all{plan.add_value(count * width), model.linear(stack, width, width, count),
                           plan.add_value(count * width)};
    for (int index = 0; index < count; ++index)
        model.append(Combine{{inputs[index].value}, all.input, {{0, index * width, width}}});
    model.append(all);
    const ValueId magnitude = deviation_of(model, standardized(model, target.value));
    Streams results;
    for (int index = 0; index < count; ++index) {
        const ValueId own = plan.add_value(width);
        model.append(Combine{{all.output}, own, {{index * width, 0, width}}});
        const ValueId share =
            deviation_of(model, standardized(model, own), 1 / std::sqrt(min_mean_square), 1);
        multiply_into(model, {share, false}, {share}, magnitude);
        multiply_into(model, {own, false}, standardized(model, own), share);
        results.push_back({own});
    }
    return results;
}

// One value for each output of the layer `name`, with 1 added to every `period`th.
std::vector<ValueId> stream_coefficients(const Scope& layer, const Residual& first, std::string_view name,
                                         int count, int period) {
    Plan& plan = layer.plan();
    const int width = plan.width(first.value);
    Input input = rms_norm(layer, "altup_router_norm", first);
    Tensor& weights = plan.vectors[*input.norm->weights];
    weights = map_values(weights, [=](float weight) { return weight / width; });
    const int streams = layer.size("altup.num_inputs", allowed_streams);
    Project all{{project(layer, input, layer.linear("altup_router", width, streams), Function::tanh)}};

    std::vector<std::string> names(count);
    std::vector<Scope::Part> parts(count);
    for (int index = 0; index < count; ++index)
        parts[index] = {names[index] = fmt::format("{}_{}", name, index), 1};
    layer.tensor(name);  // for its error
    layer.split(name, parts);
    std::vector<ValueId> coefficients(count);
    for (int index = 0; index < count; ++index) {
        coefficients[index] = add_projection(layer, all, names[index], 1);
        if (index % period == 0) all.projections.back().linear.bias = filled_vector(layer, 1, 1);
    }
    layer.append(all);
    return coefficients;
}

}  // namespace

Streams widen_stream(const Scope& model, const Residual& embedding) {
    model.size("altup.active_idx", {.min = 0, .max = 0, .fallback = 0});
    const Streams copies(model.size("altup.num_inputs", allowed_streams) - 1, embedding);
    Streams streams = project_streams(model, "altup_proj", copies, embedding);
    streams.insert(streams.begin(), embedding);
    return streams;
}

Streams predict_streams(const Scope& layer, const Streams& streams) {
    const auto count = static_cast<int>(streams.size());
    const std::vector<ValueId> weights =
        stream_coefficients(layer, streams.front(), "altup_predict_coef", count * count, count + 1);
    Streams predicted(count);
    for (int to = 0; to < count; ++to) {
        predicted[to] = {layer.plan().add_value(layer.plan().width(streams[to].value))};
        for (int from = 0; from < count; ++from)
            multiply_into(layer, {predicted[to].value, from > 0}, {streams[from].value},
                          weights[to * count + from]);
    }
    return predicted;
}

void correct_streams(const Scope& layer, const Streams& predicted, const Residual& result) {
    const auto count = static_cast<int>(predicted.size());
    const std::vector<ValueId> weights = stream_coefficients(layer, result, "altup_correct_coef", count, 1);
    layer.append(
        Combine{.input = {predicted.front().value}, .output = result.value, .scale = -1, .accumulate = true});
    for (int index = 0; index < count; ++index)
        multiply_into(layer, {predicted[index].value, true}, {result.value}, weights[index]);
}

Residual join_streams(const Scope& model, const Streams& streams) {
    const float share = 1.0F / static_cast<float>(streams.size());
    const Streams others =
        project_streams(model, "altup_unembd_proj", std::span(streams).subspan(1), streams.front());
    const ValueId mean = copy_of(model, {streams.front().value}, share);
    for (const Residual& other : others)
        model.append(Combine{.input = {other.value}, .output = mean, .scale = share, .accumulate = true});
    return {mean};
}

void map_alternating_updates(const Mapping& model) {
    model.allow_only("altup_active_idx", {0});
    model.set("altup.active_idx", 0);
    const int count = model.copy_size("altup.num_inputs", {"altup_num_inputs"}, allowed_streams);
    for (const auto& [from, to] : {Rename{"altup_projections", "altup_proj.weight"},
                                   {"altup_unembed_projections", "altup_unembd_proj.weight"}}) {
        std::vector<Tensor> matrices;
        matrices.reserve(count - 1);
        for (int index = 0; index < count - 1; ++index)
            matrices.push_back(model.take(fmt::format("{}.{}.weight", from, index)));
        model.put(to, stack(std::move(matrices)));
    }
    for (const Mapping& layer : model.layers()) {
        layer.rename("altup.prediction_coefs", "altup_predict_coef");
        layer.rename("altup.correction_coefs", "altup_correct_coef");
        layer.rename("altup.modality_router", "altup_router");
        layer.rename("altup.router_norm", "altup_router_norm");
    }
}

}  // namespace taruca
