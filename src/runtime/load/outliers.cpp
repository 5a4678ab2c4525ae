#include "runtime/load/outliers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "plan/rewrite.h"

namespace taruca {
namespace {

constexpr float outlier_ratio = 4;  // to the median channel
constexpr size_t max_outliers = 16;

using Channels = std::vector<int64_t>;

// Where the norm's weight and bias are far above the usual, largest first.
Channels find_outliers(const Plan& plan, const Norm& norm) {
    std::vector<float> sizes(norm.size);
    for (const std::optional<VectorId> vector : {norm.weights, norm.bias}) {
        if (!vector) continue;
        std::ranges::transform(sizes, read_floats(plan.vectors[*vector]), sizes.begin(),
                               [](float size, float value) { return size + std::abs(value); });
    }
    Channels channels(sizes.size());
    std::iota(channels.begin(), channels.end(), 0);
    // By their bits, which give NaN an order too.
    std::ranges::stable_sort(channels, std::greater(),
                             [&](int64_t channel) { return std::bit_cast<uint32_t>(sizes[channel]); });
    const float limit = outlier_ratio * sizes[channels[channels.size() / 2]];
    std::erase_if(channels, [&](int64_t channel) { return !(sizes[channel] > limit); });
    channels.resize(std::min(channels.size(), max_outliers));
    return channels;
}

void clear_channels(Plan& plan, std::optional<VectorId>& vector, const Channels& channels) {
    if (!vector) return;
    const Tensor whole = plan.vectors[*vector];
    std::vector<float> values = read_floats(whole);
    for (const int64_t channel : channels) values[channel] = 0;
    vector = plan.vectors.add(tensor_from_floats(whole.name, whole.shape, values));
}

// The matrix that picks these channels from the input of another. It has the other's name, so that it goes to
// the same device, and so that calibration finds the whole input under that name.
Tensor channel_picker(const Tensor& matrix, const Channels& channels) {
    const int64_t width = matrix.row_length();
    std::vector<float> values(channels.size() * width);
    for (int64_t row = 0; const int64_t channel : channels) values[row++ * width + channel] = 1;
    return tensor_from_floats(matrix.name, {width, std::ssize(channels)}, values);
}

Tensor widened_columns(const Tensor& matrix, const Channels& channels) {
    const auto read = [matrix, channels](int64_t row, std::span<std::byte> bytes) {
        constexpr int64_t piece_rows = 64;
        const int64_t width = matrix.row_length();
        auto* picked = reinterpret_cast<float*>(bytes.data());
        std::vector<float> piece;
        for (const int64_t end = row + std::ssize(bytes) / byte_count(TensorType::f32, std::ssize(channels));
             row < end; row += piece_rows) {
            piece.resize(std::min(piece_rows, end - row) * width);
            read_floats(matrix, row, piece);
            for (int64_t first = 0; first < std::ssize(piece); first += width) {
                for (const int64_t channel : channels) *picked++ = piece[first + channel];
            }
        }
    };
    return {matrix.name, TensorType::f32, {std::ssize(channels), matrix.row_count()}, read};
}

// Returns whether the pass had any.
bool separate_outliers_of(PassDraft& pass, Plan& plan) {
    const auto place = std::ranges::find_if(pass.operations, [&](const Operation& operation) {
        return std::holds_alternative<Project>(operation) &&
               outputs_of(operation) == std::vector{pass.result};
    });
    if (place == pass.operations.end()) return false;
    auto& project = std::get<Project>(*place);
    const Input input = project.input;
    Linear side = project.projections.front().linear;
    const Tensor matrix = plan.matrices[side.matrix];
    if (!is_quantized(matrix.type) || !input.norm || input.norm->size != matrix.row_length()) return false;
    if (side.transform) return false;
    const Channels channels = find_outliers(plan, *input.norm);
    if (channels.empty()) return false;

    clear_channels(plan, project.input.norm->weights, channels);
    clear_channels(plan, project.input.norm->bias, channels);
    side.bias.reset();
    side.matrix = plan.matrices.add(widened_columns(matrix, channels));
    for (Lora& update : side.updates)
        update.down = plan.matrices.add(widened_columns(plan.matrices[update.down], channels));
    const Linear picker{plan.matrices.add(channel_picker(matrix, channels))};
    const ValueId outliers = plan.add_value(std::ssize(channels));
    const auto last = pass.operations.insert(place + 1, Project{{outliers}, {{side, pass.result, true}}});
    pass.operations.insert(last - 1, Project{input, {{picker, outliers}}});
    return true;
}

}  // namespace

void separate_outliers(Plan& plan) {
    std::vector<PassDraft> passes = drafts_of(plan);
    bool changed = false;
    for (PassDraft& pass : passes) changed |= separate_outliers_of(pass, plan);
    if (changed) plan = rebuild(plan, std::move(passes));
}

}  // namespace taruca
