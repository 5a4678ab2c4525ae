#include "models/blocks/relative_attention.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "models/blocks/attention.h"
#include "models/blocks/recurrent.h"
#include "models/blocks/row_arithmetic.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

int own_taps(const Scope& layer) {
    return convolution_taps(layer, "shortconv.l_cache");
}

std::vector<int64_t> counting_down(int64_t count) {
    std::vector<int64_t> order(count);
    std::iota(order.rbegin(), order.rend(), 0);
    return order;
}

// The value itself is one more share of its last tap.
void convolve_with_itself(const Scope& layer, std::string_view name, ValueId value, float scale) {
    const int taps = own_taps(layer);
    const Tensor& stored = layer.tensor(name);
    check_shape(stored, std::vector<int64_t>{taps, layer.plan().width(value)});
    const std::string whole = fmt::format("{}_whole", name);
    layer.put(whole, computed_tensor(stored.name, stored.shape, [=](int64_t first, std::span<float> weights) {
                  read_floats(stored, first, weights);
                  for (int64_t index = 0; index < std::ssize(weights); ++index)
                      weights[index] = (weights[index] + (index % taps == taps - 1 ? 1.0F : 0.0F)) * scale;
              }));
    convolve(layer, whole, value, taps, Function::identity);
}

// Each row takes the values of the one before it.
void delay_by_one(const Scope& layer, ValueId value) {
    Plan& plan = layer.plan();
    const int width = plan.width(value);
    std::vector<float> taps(width, 1);
    taps.resize(size_t{2} * width);
    layer.append(Convolve{.value = value,
                          .weights = plan.vectors.add(tensor_from_floats("delay", {width, 2}, taps)),
                          .function = Function::identity,
                          .state = plan.states.add({1, 1, width})});
}

// In full layers, a row adds taps of its own for each head, the latest input's first.
ValueId convolved_heads(const Scope& layer, const Input& input, const std::string& name, int heads,
                        int size) {
    Project projections{input};
    const ValueId value = add_projection(layer, projections, name, int64_t{heads} * size);
    if (is_windowed(layer)) {
        layer.append(projections);
        add_own_convolution(layer, name + "_conv", value);
        return value;
    }
    const int taps = own_taps(layer);
    std::vector<std::string> names(taps);
    std::vector<Scope::Part> parts(taps);
    for (int lag = 0; lag < taps; ++lag)
        parts[lag] = {names[lag] = fmt::format("{}_conv_proj_{}", name, lag), 1};
    layer.tensor(name + "_conv_proj");  // for its error
    layer.split(name + "_conv_proj", parts, heads);
    for (const std::string& part : names) add_projection(layer, projections, part, heads);
    layer.append(projections);

    const float scale = 1 / std::sqrt(2.0F * taps + 1);
    const ValueId earlier = copy_of(layer, {value}, scale);
    convolve_with_itself(layer, name + "_conv", value, scale);
    for (int lag = 0; lag < taps; ++lag) {
        if (lag > 0) delay_by_one(layer, earlier);
        multiply_into(layer, {value, true}, {earlier}, projections.projections[lag + 1].output);
    }
    return value;
}

// In full layers, what belongs to the query grows with its position.
void clip_queries(const Scope& layer, ValueId value, int size, std::string_view weights,
                  std::string_view limit) {
    Clip clip{value, size, static_cast<float>(layer.number(limit, {.min = 1e-6})),
              layer.vector(weights, {size, layer.plan().width(value) / size})};
    if (!is_windowed(layer)) {
        clip.growth = static_cast<float>(layer.number("attention.log_scale_alpha", {.min = 0}));
        clip.growth_start = layer.size("attention.log_scale_floor");
    }
    layer.append(clip);
}

}  // namespace

void add_own_convolution(const Scope& layer, std::string_view name, ValueId value) {
    convolve_with_itself(layer, name, value, 1 / std::sqrt(own_taps(layer) + 1.0F));
}

Branch relative_attention(const Scope& layer, const std::array<Input, 3>& inputs) {
    Plan& plan = layer.plan();
    const bool windowed = is_windowed(layer);
    const int heads = layer.size("attention.head_count");
    const int size = key_size(layer, windowed);
    const int profiles = layer.size("attention.relative_length", {.max = max_head_size});
    const int extent = layer.size(windowed ? "attention.sliding_window" : "attention.relative_extent");
    const Cache cache{layer.size("attention.head_count_kv", {.fallback = heads}), size, size,
                      windowed ? extent : 0};
    layer.require_divisor("attention.head_count_kv", cache.heads, heads, "heads");

    Project projections{inputs[0]};
    const ValueId queries = add_projection(layer, projections, "attn_q", int64_t{heads} * size);
    const ValueId gates = add_projection(layer, projections, "attn_gate", int64_t{heads} * size);
    const ValueId weights = add_projection(layer, projections, "attn_rel", int64_t{heads} * profiles);
    const ValueId sinks = add_projection(layer, projections, "attn_sink_proj", heads);
    layer.append(projections);
    const ValueId keys = convolved_heads(layer, inputs[1], "attn_k", cache.heads, size);
    const ValueId values = convolved_heads(layer, inputs[2], "attn_v", cache.heads, size);
    clip_queries(layer, queries, size, "attn_q_clip.weight", "attention.qk_clip");
    clip_queries(layer, weights, profiles, "attn_rel_clip.weight", "attention.relative_clip");
    layer.append(Clip{keys, size, static_cast<float>(layer.number("attention.qk_clip", {.min = 1e-6}))});

    const PrepareAttention prepare{.queries = queries,
                                   .keys = keys,
                                   .values = values,
                                   .value_norm = layer.unweighted_norm(size),
                                   .cache = plan.caches.add(cache)};
    layer.append(prepare);
    const Tensor& stored = layer.tensor("attn_rel_bias");
    check_shape(stored, std::vector<int64_t>{profiles, extent});
    const VectorId table = plan.vectors.add(
        transposed(gather_rows(reshaped(stored, {profiles, extent}), counting_down(extent))));
    const ValueId mixed = plan.add_value(plan.width(queries));
    layer.append(Attend{.queries = queries,
                        .cache = prepare.cache,
                        .scale = 1 / std::sqrt(static_cast<float>(size)),
                        .output = mixed,
                        .profiles = DistanceProfiles{weights, table, extent},
                        .row_sinks = sinks});
    multiply_into(layer, {mixed, false}, {mixed}, gates, Function::sigmoid);
    return project_to_stream(layer, "attn_output", mixed);
}

void map_relative_attention(const Mapping& layer) {
    for (const auto& [from, to] : {Rename{"attn.wq_du", "attn_q"},
                                   {"attn.wk_dv", "attn_k"},
                                   {"attn.wv_dv", "attn_v"},
                                   {"attn.wo_ud", "attn_output"},
                                   {"attn.wr_du", "attn_rel"},
                                   {"attn.gate_attn", "attn_gate"},
                                   {"attn.attn_sink_proj", "attn_sink_proj"}})
        layer.rename(from, to);
    layer.move("attn.q_l2_clip.scale", "attn_q_clip.weight");
    layer.move("attn.rel_l2_clip.scale", "attn_rel_clip.weight");
    layer.move("attn.rel_logits_proj.proj", "attn_rel_bias.weight", transposed);
    for (const std::string_view kind : {"k", "v"}) {
        const std::string from = fmt::format("attn.{}_sconv", kind);
        const std::string to = fmt::format("attn_{}_conv", kind);
        if (layer.size_set("attention.sliding_window_pattern", 0) != 0) {
            layer.rename(from, to, squeeze_taps);
            continue;
        }
        layer.move(from + ".weight_proj", to + "_proj.weight");
        layer.move(from + ".static_w", to + ".weight", [](const Tensor& latest_first) {
            return transposed(gather_rows(latest_first, counting_down(latest_first.row_count())));
        });
    }
}

}  // namespace taruca
