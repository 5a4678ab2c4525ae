#include "models/blocks/conformer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/blocks/audio_encoder.h"
#include "models/blocks/clipped_linear.h"
#include "models/blocks/row_arithmetic.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

constexpr int kernel_side = 3;
constexpr int rows_in_sight = 12;  // a row's own included
constexpr double score_cap = 50;

// The rows of both are [frequency][channel]. The stride is 2, and zeros lie all around.
TowerRows convolve_planes(Executor& executor, int pass, const TowerRows& planes, int bins) {
    const int channels = planes.width / bins;
    const int new_bins = (bins + 1) / 2;
    const int times = (planes.count() + 1) / 2;
    TowerRows result{0};
    TowerRows patches{channels * kernel_side * kernel_side};  // [channel][time][frequency]
    for (int place = 0; place < times * new_bins; ++place) {
        for (int index = 0; index < patches.width; ++index) {
            const int time = place / new_bins * 2 + index / kernel_side % kernel_side - 1;
            const int bin = place % new_bins * 2 + index % kernel_side - 1;
            const bool is_inside = time >= 0 && time < planes.count() && bin >= 0 && bin < bins;
            patches.values.push_back(
                is_inside ? planes.row(time)[bin * channels + index / (kernel_side * kernel_side)] : 0);
        }
        if (patches.count() < tower_step_rows && place + 1 < times * new_bins) continue;
        const TowerRows step = run_pass(executor, pass, patches);
        result.width = step.width * new_bins;
        result.values.insert(result.values.end(), step.values.begin(), step.values.end());
        patches.values.clear();
    }
    return result;
}

// Half of a feed-forward block's result joins the stream.
Branch half_step(const Scope& layer, const Residual& x, const std::string& suffix) {
    const int64_t hidden_width = layer.tensor("ffn_down" + suffix).row_length();
    const ValueId hidden =
        clipped_dense(layer, "ffn_up" + suffix, rms_norm(layer, "ffn_norm" + suffix, x), hidden_width);
    const Input activated{function_of(layer, hidden, Function::silu)};
    const Branch down = clipped_linear(layer, "ffn_down" + suffix, activated, layer.plan().width(x.value));
    return scaled(layer, 0.5, normed(layer, "ffn_post_norm" + suffix, down));
}

}  // namespace

Subsampler::Subsampler(const Scope& tower) {
    int64_t channels = 1;
    for (int index = 0; int& pass : convolution_passes_) {
        const std::string name = fmt::format("conv1d.{}", index++);
        const int64_t inputs = kernel_side * kernel_side * channels;
        channels = tower.tensor(name + ".norm").row_length();
        tower.put(name, reshaped(tower.tensor(name), {inputs, channels}));
        Input normalised = rms_norm(tower, name + ".norm", {dense(tower, {given_rows(tower, inputs)}, name)});
        normalised.norm->centered = true;
        pass = finish_pass(tower, function_of(tower, copy_of(tower, normalised), Function::relu));
    }
    const int64_t inputs = channels * rows_for(mel_bins(tower));
    const Linear linear = tower.linear("input_projection", inputs, tower.size("embedding_length"));
    projection_pass_ = finish_pass(tower, project(tower, {given_rows(tower, inputs)}, linear));
}

TowerRows Subsampler::run(Executor& executor, const TowerRows& features) const {
    const TowerRows halved = convolve_planes(executor, convolution_passes_[0], features, features.width);
    return run_pass(executor, projection_pass_,
                    convolve_planes(executor, convolution_passes_[1], halved, (features.width + 1) / 2));
}

ConformerLayer::ConformerLayer(const Scope& layer)
    : head_size_(layer.size("embedding_length") / layer.size("attention.head_count")),
      query_scales_(layer.tensor("per_dim_scale")),
      taps_(layer.tensor("conv_dw")) {
    const int width = layer.size("embedding_length");
    layer.require_divisor("attention.head_count", layer.size("attention.head_count"), width,
                          "values in a row");
    check_shape(query_scales_, std::array<int64_t, 1>{head_size_});
    check_shape(taps_, std::array<int64_t, 2>{taps_.row_length(), width});

    Residual x{given_rows(layer, width)};
    x += half_step(layer, x, "");
    first_pass_ = finish_pass(layer, x.value);
    for (int index = 0; const char* name : {"attn_q", "attn_k", "attn_v"}) {
        const Input input = rms_norm(layer, "attn_pre_norm", {given_rows(layer, width)});
        attention_passes_[index++] = finish_pass(layer, clipped_dense(layer, name, input, width));
    }
    distance_pass_ =
        finish_pass(layer, clipped_dense(layer, "attn_k_rel", {given_rows(layer, width)}, width));
    x = {given_rows(layer, width)};
    x += normed(layer, "attn_post_norm",
                clipped_linear(layer, "attn_out", {given_rows(layer, width, width)}, width));
    attended_pass_ = finish_pass(layer, x.value);

    // The files have this block's two norms under each other's names.
    const Input before = rms_norm(layer, "conv_norm", {given_rows(layer, width)});
    const ValueId halves = clipped_dense(layer, "conv_pw1", before, 2 * int64_t{width});
    const ValueId gate = layer.plan().add_value(width);
    const ValueId gated = layer.plan().add_value(width);
    layer.append(Combine{.input = {halves}, .output = gate, .columns = Combine::Columns{width, 0, width}});
    layer.append(Combine{.input = {halves},
                         .output = gated,
                         .columns = Combine::Columns{0, 0, width},
                         .gate = Combine::Gate{gate, Function::sigmoid}});
    gate_pass_ = finish_pass(layer, gated);
    x = {given_rows(layer, width)};
    const ValueId after = copy_of(layer, rms_norm(layer, "norm_conv", {given_rows(layer, width, width)}));
    x += clipped_linear(layer, "conv_pw2", {function_of(layer, after, Function::silu)}, width);
    x += half_step(layer, x, "_1");
    last_pass_ = finish_pass(layer, copy_of(layer, rms_norm(layer, "ln2", x)));
}

void ConformerLayer::run(Executor& executor, TowerRows& stream) const {
    stream = run_pass(executor, first_pass_, stream);
    stream = run_pass(executor, attended_pass_, side_by_side(stream, attend(executor, stream)));
    stream = run_pass(executor, last_pass_, side_by_side(stream, convolve(executor, stream)));
}

// Each key gains a learned key for its distance. Attend would add that after the soft cap.
TowerRows ConformerLayer::attend(Executor& executor, const TowerRows& stream) const {
    const TowerRows queries = run_pass(executor, attention_passes_[0], stream);
    const TowerRows keys = run_pass(executor, attention_passes_[1], stream);
    const TowerRows values = run_pass(executor, attention_passes_[2], stream);
    const TowerRows distances = run_pass(executor, distance_pass_,
                                         {stream.width, read_floats(sinusoids(stream.width, rows_in_sight))});
    const std::vector<float> scales = read_floats(query_scales_);
    const double scale = 1 / std::sqrt(head_size_) / std::numbers::ln2;
    const auto key_scale = static_cast<float>(std::log(1 + std::numbers::e) / std::numbers::ln2);
    TowerRows result{stream.width, std::vector<float>(stream.values.size())};
    for (int row = 0; row < stream.count(); ++row) {
        for (int first = 0; first < stream.width; first += head_size_) {
            const auto head = [&](const TowerRows& rows, int index) { return &rows.row(index)[first]; };
            const int count = std::min(row + 1, rows_in_sight);
            std::array<double, rows_in_sight> weights{};
            double total = 0;
            for (int back = 0; back < count; ++back) {
                const auto [query, key, distance] =
                    std::array{head(queries, row), head(keys, row - back), head(distances, back)};
                double score = 0;
                for (int index = 0; index < head_size_; ++index)
                    score += query[index] * scales[index] * (key_scale * key[index] + distance[index]);
                total += weights[back] = std::exp(score_cap * std::tanh(scale * score / score_cap));
            }
            float* sums = &result.row(row)[first];
            for (int back = 0; back < count; ++back) {
                const auto weight = static_cast<float>(weights[back] / total);
                const float* value = head(values, row - back);
                for (int index = 0; index < head_size_; ++index) sums[index] += weight * value[index];
            }
        }
    }
    return result;
}

TowerRows ConformerLayer::convolve(Executor& executor, const TowerRows& stream) const {
    const TowerRows gated = run_pass(executor, gate_pass_, stream);
    const TowerRows taps{static_cast<int>(taps_.row_length()), read_floats(taps_)};
    TowerRows result{stream.width, std::vector<float>(stream.values.size())};
    for (int row = 0; row < stream.count(); ++row) {
        for (int back = 0; back < std::min(row + 1, taps.width); ++back) {
            for (int column = 0; column < stream.width; ++column)
                result.row(row)[column] +=
                    taps.row(column)[taps.width - 1 - back] * gated.row(row - back)[column];
        }
    }
    return result;
}

void map_subsampler(const Mapping& tower, const std::string& prefix) {
    for (const int index : {0, 1}) {
        tower.rename(fmt::format("{}layer{}.conv", prefix, index), fmt::format("conv1d.{}", index));
        tower.rename(fmt::format("{}layer{}.norm", prefix, index), fmt::format("conv1d.{}.norm", index));
    }
    tower.rename(prefix + "input_proj_linear", "input_projection");
}

void map_conformer_layer(const Mapping& layer) {
    for (const auto& [from, suffix] : {Rename{"feed_forward1", ""}, {"feed_forward2", "_1"}}) {
        layer.rename(fmt::format("{}.pre_layer_norm", from), fmt::format("ffn_norm{}", suffix));
        map_clipped_linear(layer, fmt::format("{}.ffw_layer_1", from), fmt::format("ffn_up{}", suffix));
        map_clipped_linear(layer, fmt::format("{}.ffw_layer_2", from), fmt::format("ffn_down{}", suffix));
        layer.rename(fmt::format("{}.post_layer_norm", from), fmt::format("ffn_post_norm{}", suffix));
    }
    for (const auto& [from, to] : {Rename{"self_attn.q_proj", "attn_q"},
                                   {"self_attn.k_proj", "attn_k"},
                                   {"self_attn.v_proj", "attn_v"},
                                   {"self_attn.post", "attn_out"},
                                   {"lconv1d.linear_start", "conv_pw1"},
                                   {"lconv1d.linear_end", "conv_pw2"}})
        map_clipped_linear(layer, from, to);
    map_norms(layer, {.norms = {{"norm_pre_attn", "attn_pre_norm"},
                                {"norm_post_attn", "attn_post_norm"},
                                {"lconv1d.pre_layer_norm", "conv_norm"},
                                {"lconv1d.conv_norm", "norm_conv"},
                                {"norm_out", "ln2"}}});
    layer.rename("self_attn.relative_k_proj", "attn_k_rel");
    layer.rename("lconv1d.depthwise_conv1d", "conv_dw",
                 [](const Tensor& taps) { return reshaped(taps, {taps.row_length(), taps.row_count()}); });
    layer.put("per_dim_scale.weight", map_values(layer.take("self_attn.per_dim_scale"), [](float value) {
                  return static_cast<float>(std::log1p(std::exp(double{value})));
              }));
}

}  // namespace taruca
