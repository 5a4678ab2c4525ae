#include "models/blocks/fast_conformer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/units.h"
#include "models/blocks/audio_encoder.h"
#include "models/blocks/row_arithmetic.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

constexpr int plane_taps = 3 * 3;

int after_halvings(int length, int times) {
    return static_cast<int>(divide_rounding_up(length, 1 << times));
}

// A convolution over planes, whose bias has the shape of one, as a linear layer and then ReLU.
int add_plane_pass(const Scope& tower, const std::string& name, int inputs, int outputs) {
    Plan& plan = tower.plan();
    const Linear linear{plan.matrices.add(reshaped(tower.tensor(name), {inputs, outputs})),
                        plan.vectors.add(reshaped(tower.exact_tensor(name + ".bias"), {outputs}))};
    return finish_pass(tower, project(tower, {given_rows(tower, inputs)}, linear, Function::relu));
}

// `source` gives the row that a tap of a result meets, or nothing for zeros.
TowerRows convolve_channels(const DepthwiseKernel& kernel, int count,
                            const std::function<std::span<const float>(int row, int tap)>& source) {
    const std::vector<float> bias = read_floats(kernel.bias);
    const TowerRows taps{static_cast<int>(bias.size()), read_floats(transposed(kernel.weights))};
    TowerRows result{taps.width};
    for (int row = 0; row < count; ++row) {
        result.values.insert(result.values.end(), bias.begin(), bias.end());
        for (int tap = 0; tap < taps.count(); ++tap) {
            float* sum = result.row(row).data();
            const float* weight = taps.row(tap).data();
            for (const float value : source(row, tap)) *sum++ += *weight++ * value;
        }
    }
    return result;
}

Branch half_feed_forward(const Scope& layer, const Residual& x, const std::string& suffix) {
    const ValueId hidden =
        dense(layer, layer_norm(layer, "ffn_norm" + suffix, x), "ffn_up" + suffix, Function::silu);
    return scaled(layer, 0.5, project_to_stream(layer, "ffn_down" + suffix, hidden));
}

int add_first_pass(const Scope& layer) {
    const Residual x{given_rows(layer, layer.size("embedding_length"))};
    x += half_feed_forward(layer, x, "");
    return finish_pass(layer, x.value);
}

// The linear layer `name`, with each head twice. Then the first of each pair goes through `longer`.
ValueId longer_heads(const Scope& layer, const Input& input, const std::string& name, const Cache& cache,
                     const Linear& longer, const std::vector<Tensor>& biases = {}) {
    Plan& plan = layer.plan();
    const int width = plan.width(input.value);
    const Linear once = layer.linear(name, width, width);
    if (!once.bias || once.scale) fail("the projector's layer {} must have a bias, and no scale", name);
    std::vector<int64_t> order(2 * int64_t{cache.heads});
    for (int64_t index = 0; index < std::ssize(order); ++index) order[index] = index / 2;
    plan.matrices[once.matrix] = gather_rows(plan.matrices[once.matrix], order, cache.value_size);
    const auto fill = [=, own = plan.vectors[*once.bias]](int64_t, std::span<float> values) {
        const auto add = [&](const Tensor& tensor, size_t copy) {
            for (size_t index = 0; const float value : read_floats(tensor)) {
                values[index + (index / cache.value_size + copy) * cache.value_size] += value;
                ++index;
            }
        };
        std::ranges::fill(values, 0.0F);
        for (const size_t copy : {0, 1}) {
            add(own, copy);
            if (!biases.empty()) add(biases[copy], copy);
        }
    };
    plan.vectors[*once.bias] = computed_tensor(name + ".bias", {2 * int64_t{width}}, fill);
    const ProjectHeads heads{project(layer, input, once), longer,
                             plan.add_value(int64_t{cache.heads} * cache.key_size)};
    layer.append(heads);
    return heads.output;
}

int add_key_pass(const Scope& layer, const DistanceAttention& attention) {
    Plan& plan = layer.plan();
    const int width = layer.size("embedding_length");
    const Cache cache = plan.caches[attention.cache];
    const auto zeros = [](int64_t, std::span<float> values) { std::ranges::fill(values, 0.0F); };
    const auto at_no_distance = [](int64_t, std::span<float> values) {
        for (size_t index = 0; index < values.size(); ++index) values[index] = static_cast<float>(index % 2);
    };
    const Linear constant{
        plan.matrices.add(computed_tensor("zeros", {cache.value_size, width, cache.heads}, zeros)),
        plan.vectors.add(computed_tensor("sines and cosines", {width, cache.heads}, at_no_distance))};
    const Input input = layer_norm(layer, "ln1", {given_rows(layer, width)});
    const ValueId keys = longer_heads(layer, input, "attn_k", cache, constant);
    const ValueId values = project(layer, input, layer.linear("attn_v", width, width));
    // The operation needs queries, which nothing here will read.
    layer.append(PrepareAttention{.queries = copy_of(layer, {keys}),
                                  .keys = keys,
                                  .values = values,
                                  .rope = attention.rope,
                                  .cache = attention.cache});
    return finish_pass(layer, given_rows(layer, 1));
}

int add_query_pass(const Scope& layer, const DistanceAttention& attention) {
    Plan& plan = layer.plan();
    const int width = layer.size("embedding_length");
    const Cache cache = plan.caches[attention.cache];
    const Linear backwards{plan.matrices.add(
        transposed(reshaped(layer.tensor("linear_pos"), {width, cache.value_size, cache.heads})))};
    const std::vector biases{reshaped(layer.exact_tensor("pos_bias_v"), {width}),
                             reshaped(layer.exact_tensor("pos_bias_u"), {width})};
    const Residual x{given_rows(layer, width)};
    const ValueId queries =
        longer_heads(layer, layer_norm(layer, "ln1", x), "attn_q", cache, backwards, biases);
    const Attend attend{.queries = queries,
                        .cache = attention.cache,
                        .scale = static_cast<float>(1 / std::sqrt(cache.value_size)),
                        .output = plan.add_value(width)};
    layer.append(PrepareAttention{.queries = queries, .rope = attention.rope, .cache = attention.cache});
    layer.append(attend);
    x += project_to_stream(layer, "attn_out", attend.output);
    return finish_pass(layer, x.value);
}

// A batch norm, which has learned its statistics, is a scale and a bias for each channel.
void map_batch_norm(const Mapping& layer, const std::string& from, const std::string& to) {
    std::vector<Tensor> parts;
    for (const char* name : {".weight", ".bias", ".running_mean", ".running_var"}) {
        parts.push_back(layer.take(from + name));
        check_shape(parts.back(), std::array<int64_t, 1>{layer.size_set("embedding_length")});
    }
    layer.ignore(from + ".num_batches_tracked");
    for (const bool is_bias : {false, true}) {
        const auto fill = [=](int64_t, std::span<float> values) {
            const auto [weights, biases, means, variances] = std::array{
                read_floats(parts[0]), read_floats(parts[1]), read_floats(parts[2]), read_floats(parts[3])};
            for (size_t index = 0; index < values.size(); ++index) {
                const float scale = weights[index] / std::sqrt(variances[index] + 1e-5F);
                values[index] = is_bias ? biases[index] - means[index] * scale : scale;
            }
        };
        layer.put(to + (is_bias ? ".bias" : ".weight"), computed_tensor(from, parts[0].shape, fill));
    }
}

void map_fast_conformer_layer(const Mapping& layer) {
    for (const auto& [from, to] : {Rename{"norm_feed_forward1", "ffn_norm"},
                                   {"feed_forward1.linear1", "ffn_up"},
                                   {"feed_forward1.linear2", "ffn_down"},
                                   {"norm_self_att", "ln1"},
                                   {"self_attn.linear_q", "attn_q"},
                                   {"self_attn.linear_k", "attn_k"},
                                   {"self_attn.linear_v", "attn_v"},
                                   {"self_attn.linear_pos", "linear_pos"},
                                   {"self_attn.linear_out", "attn_out"},
                                   {"norm_conv", "norm_conv"},
                                   {"norm_feed_forward2", "ffn_norm_1"},
                                   {"feed_forward2.linear1", "ffn_up_1"},
                                   {"feed_forward2.linear2", "ffn_down_1"},
                                   {"norm_out", "ln2"}})
        layer.rename(from, to);
    for (const std::string name : {"pos_bias_u", "pos_bias_v"}) layer.move("self_attn." + name, name);
    const auto without_axis_of_one = [](const Tensor& kernel) {
        if (kernel.shape.size() != 3) return kernel;
        return reshaped(kernel, {kernel.shape[0] * kernel.shape[1], kernel.shape[2]});
    };
    for (const auto& [from, to] : {Rename{"conv.pointwise_conv1", "conv_pw1"},
                                   {"conv.depthwise_conv", "conv_dw"},
                                   {"conv.pointwise_conv2", "conv_pw2"}})
        layer.rename(from, to, without_axis_of_one);
    map_batch_norm(layer, "conv.batch_norm", "conv_norm");
}

}  // namespace

DepthwiseKernel::DepthwiseKernel(const Scope& scope, const std::string& name, int taps, int channels)
    : weights(reshaped(scope.tensor(name), {taps, channels})),
      bias(reshaped(scope.exact_tensor(name + ".bias"), {channels})) {}

SeparableSubsampler::SeparableSubsampler(const Scope& tower)
    : channels_(static_cast<int>(std::min<int64_t>(tower.tensor("conv1d.0").shape.back(), max_size))),
      passes_{add_plane_pass(tower, "conv1d.0", plane_taps, channels_)} {
    for (const int index : {2, 5}) {
        kernels_.emplace_back(tower, fmt::format("conv1d.{}", index), plane_taps, channels_);
        passes_.push_back(add_plane_pass(tower, fmt::format("conv1d.{}", index + 1), channels_, channels_));
    }
    const int64_t inputs = channels_ * rows_for(mel_bins(tower));
    const Linear linear = tower.linear("pre_encode.out", inputs, tower.size("embedding_length"));
    projection_pass_ = finish_pass(tower, project(tower, {given_rows(tower, inputs)}, linear));
}

TowerRows SeparableSubsampler::planes(Executor& executor, const TowerRows& features, int stages, int first,
                                      int count) const {
    const int bins = after_halvings(features.width, stages);
    TowerRows result{stages == 0 ? bins : bins * channels_};
    if (stages == 0) {
        result.values.resize(int64_t{count} * bins);
        for (int time = std::max(first, 0); time < std::min(first + count, features.count()); ++time)
            std::ranges::copy(features.row(time), result.row(time - first).begin());
        return result;
    }
    const TowerRows below = planes(executor, features, stages - 1, 2 * first - 1, 2 * count + 1);
    const int bins_below = after_halvings(features.width, stages - 1);
    const auto source = [&, channels = below.width / bins_below](int place, int tap) {
        const int bin = place % bins * 2 + tap % 3 - 1;
        if (bin < 0 || bin >= bins_below) return std::span<const float>();
        return below.row(place / bins * 2 + tap / 3).subspan(int64_t{bin} * channels, channels);
    };
    TowerRows inputs{plane_taps};
    if (stages > 1) inputs = convolve_channels(kernels_[stages - 2], count * bins, source);
    for (int index = 0; stages == 1 && index < count * bins * plane_taps; ++index) {
        const std::span<const float> value = source(index / plane_taps, index % plane_taps);
        inputs.values.push_back(value.empty() ? 0 : value.front());
    }
    result.values = run_in_steps(executor, passes_[stages - 1], inputs);
    for (int time = first; time < first + count; ++time) {
        if (time < 0 || time >= after_halvings(features.count(), stages))
            std::ranges::fill(result.row(time - first), 0.0F);
    }
    return result;
}

// A few rows at a time, since the first planes of five minutes would take a gigabyte.
TowerRows SeparableSubsampler::run(Executor& executor, const TowerRows& features) const {
    constexpr int rows_at_once = 32;
    const auto total = static_cast<int>(rows_for(features.count()));
    const auto bins = static_cast<int>(rows_for(features.width));
    TowerRows result{0};
    for (int first = 0; first < total; first += rows_at_once) {
        const TowerRows last = planes(executor, features, 3, first, std::min(rows_at_once, total - first));
        TowerRows by_channel = last;
        for (int row = 0; row < last.count(); ++row) {
            for (int index = 0; index < last.width; ++index)
                by_channel.row(row)[index] = last.row(row)[index % bins * channels_ + index / bins];
        }
        const TowerRows rows = run_pass(executor, projection_pass_, by_channel);
        result.width = rows.width;
        result.values.insert(result.values.end(), rows.values.begin(), rows.values.end());
    }
    return result;
}

DistanceAttention::DistanceAttention(const Scope& tower) : cache(tower_cache(tower)) {
    const int width = tower.size("embedding_length", {.max = max_head_size / 2});
    if (width % 2 != 0) fail("the projector's width is {}, but must be even", width);
    tower.plan().caches[cache].key_size += width;
    Rope turns{Rope::Pairing::adjacent};
    for (int index = 0; index < width; index += 2)
        turns.frequencies.push_back(static_cast<float>(std::pow(1e4, -1.0 * index / width)));
    rope = tower.plan().ropes.add(turns);
}

FastConformerLayer::FastConformerLayer(const Scope& layer, const DistanceAttention& attention)
    : kernel_(layer, "conv_dw", static_cast<int>(layer.tensor("conv_dw").row_length()),
              layer.size("embedding_length")),
      first_pass_(add_first_pass(layer)),
      attention_{add_key_pass(layer, attention), add_query_pass(layer, attention)} {
    const int width = layer.size("embedding_length");
    layer.split("conv_pw1", {{"conv_up", width}, {"conv_gate", width}});
    const GatedProject gated{.input = layer_norm(layer, "norm_conv", {given_rows(layer, width)}),
                             .gate = layer.linear("conv_gate", width, width),
                             .up = layer.linear("conv_up", width, width),
                             .output = layer.plan().add_value(width),
                             .activation = {Function::sigmoid}};
    layer.append(gated);
    gate_pass_ = finish_pass(layer, gated.output);

    const Residual x{given_rows(layer, width)};
    const ValueId convolved = given_rows(layer, width, width);
    const auto constant = [&](const char* name) {
        return constant_rows(layer, convolved, layer.vector(name, {width}));
    };
    const ValueId normalised = copy_of(layer, constant("conv_norm.bias"));
    multiply_into(layer, {normalised, true}, constant("conv_norm.weight"), convolved);
    x += project_to_stream(layer, "conv_pw2", function_of(layer, normalised, Function::silu));
    x += half_feed_forward(layer, x, "_1");
    last_pass_ = finish_pass(layer, copy_of(layer, layer_norm(layer, "ln2", x)));
}

void FastConformerLayer::run(Executor& executor, TowerRows& stream) const {
    stream = run_pass(executor, first_pass_, stream);
    attention_.run(executor, stream);
    const TowerRows gated = run_pass(executor, gate_pass_, stream);
    const TowerRows convolved = convolve_channels(kernel_, gated.count(), [&](int row, int tap) {
        const int other = row + tap - static_cast<int>(kernel_.weights.row_length() / 2);
        return other >= 0 && other < gated.count() ? gated.row(other) : std::span<const float>();
    });
    stream = run_pass(executor, last_pass_, side_by_side(stream, convolved));
}

void map_fast_conformer(const Mapping& tower, const std::string& prefix) {
    const auto with_bias_as_plane = [](const Tensor& tensor) {
        return tensor.shape.size() == 1 ? reshaped(tensor, {1, 1, tensor.row_length()}) : tensor;
    };
    for (const int index : {0, 2, 3, 5, 6}) {
        tower.rename(fmt::format("{}pre_encode.conv.{}", prefix, index), fmt::format("conv1d.{}", index),
                     with_bias_as_plane);
    }
    tower.rename(prefix + "pre_encode.out", "pre_encode.out");
    for (const Mapping& layer : tower.layers()) {
        tower.locate_layer(layer.layer_index(), fmt::format("{}layers.{}.", prefix, layer.layer_index()));
        map_fast_conformer_layer(layer);
    }
}

}  // namespace taruca
