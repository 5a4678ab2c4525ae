#include "models/blocks/audio_encoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "media/spectrogram.h"
#include "tensor/quantize.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

constexpr int stem_taps = 3;

// A convolution as a linear layer of its taps' inputs, side by side. Files have the taps varying fastest.
Linear unrolled(const Scope& tower, const std::string& name, int channels, int outputs) {
    const Tensor& kernel = tower.tensor(name);
    check_shape(kernel, std::array<int64_t, 3>{stem_taps, channels, outputs});
    std::vector<int64_t> order(stem_taps * channels);
    for (int column = 0; column < stem_taps * channels; ++column)
        order[column] = column % channels * stem_taps + column / channels;
    // An mmproj file must hold it as f16, whose inputs would be rounded.
    const Tensor floats = converted(kernel, TensorType::f32);
    tower.put(name, gather_columns(reshaped(floats, {stem_taps * channels, outputs}), order));
    return {tower.matrix(name, {stem_taps * channels, outputs}), tower.vector(name + ".bias", {1, outputs})};
}

}  // namespace

int mel_bins(const Scope& tower) {
    return tower.size("num_mel_bins", {.max = 512});
}

// Each row works out the first convolution at all three of the second's taps. That does a third of it twice,
// which costs under 1% of an encoder, and lets no row depend on another.
Residual convolve_frames(const Scope& tower, bool marks_end) {
    const int bins = mel_bins(tower);
    const int width = tower.size("embedding_length");
    const Linear first = unrolled(tower, "conv1d.1", bins, width);
    const ValueId tapped = tower.plan().add_value(stem_taps * width);
    for (int tap = 0; tap < stem_taps; ++tap) {
        const ValueId frames = given_rows(tower, stem_taps * bins, tap * bins);
        Combine place{.input = {project(tower, {frames}, first, Function::gelu)},
                      .output = tapped,
                      .columns = Combine::Columns{0, tap * width, width}};
        // The first row's first tap lies in the padding.
        if (tap == 0) place.gate = {given_rows(tower, 1, row_width(bins) - 1), Function::identity};
        if (tap == 2 && marks_end) place.gate = {given_rows(tower, 1, row_width(bins)), Function::identity};
        tower.append(place);
    }
    return {project(tower, {tapped}, unrolled(tower, "conv1d.2", width, width), Function::gelu)};
}

Tensor sinusoids(int width, int positions) {
    return computed_tensor("sinusoids", {width, positions}, [=](int64_t position, std::span<float> values) {
        std::ranges::fill(values, 0);
        for (; !values.empty(); values = values.subspan(width), ++position) {
            for (int pair = 0; pair < width / 2; ++pair) {
                const double angle =
                    static_cast<double>(position) * std::pow(1e4, -1.0 * pair / std::max(width / 2 - 1, 1));
                values[pair] = static_cast<float>(std::sin(angle));
                values[width / 2 + pair] = static_cast<float>(std::cos(angle));
            }
        }
    });
}

void map_convolutions(const Mapping& tower, std::string_view prefix) {
    const auto upright = [](const Tensor& tensor) {
        return tensor.shape.size() == 1 ? reshaped(tensor, {1, tensor.row_length()}) : tensor;
    };
    for (const int number : {1, 2})
        tower.rename(fmt::format("{}conv{}", prefix, number), fmt::format("conv1d.{}", number), upright);
}

void map_whisper_layer(const Mapping& layer, std::string_view output) {
    layer.rename("self_attn_layer_norm", "ln1");
    layer.rename("self_attn.q_proj", "attn_q");
    layer.rename("self_attn.k_proj", "attn_k");
    layer.rename("self_attn.v_proj", "attn_v");
    layer.rename("self_attn.out_proj", output);
    layer.rename("final_layer_norm", "ln2");
    layer.rename("fc1", "ffn_up");
    layer.rename("fc2", "ffn_down");
}

}  // namespace taruca
