#include "runtime/load/quantizer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/half.h"
#include "base/log.h"
#include "models/input_transforms.h"
#include "quant/correlations.h"
#include "quant/fit_blocks.h"
#include "tensor/quantize.h"

namespace taruca {
namespace {

// What every column gets on top of its own importance, as a share of the median.
constexpr float measured_floor = 0.05F;
constexpr float guessed_floor = 1;

// Few enough to stay in the cache, and enough to keep the search's lanes full.
constexpr int64_t piece_values = 1 << 16;

// A text cannot show that a column never matters, so each gets a share of the usual importance.
// `extra` is empty, or is added on the same scale.
std::vector<float> tempered(std::vector<float> importance, float share, std::span<const float> extra = {}) {
    std::vector<float> sorted = importance;
    std::ranges::nth_element(sorted, sorted.begin() + std::ssize(sorted) / 2);
    const double mean =
        std::accumulate(sorted.begin(), sorted.end(), 0.0) / static_cast<double>(sorted.size());
    const double min = share * std::max<double>(sorted[sorted.size() / 2], 1e-3 * mean);
    for (size_t column = 0; column < importance.size(); ++column) {
        const double value = importance[column] + min + (extra.empty() ? 0 : extra[column]);
        importance[column] = std::isnormal(mean) ? static_cast<float>(value / (mean + min)) : 1;
    }
    return importance;
}

// The weight and bias of the norm that the matrix's inputs have just been through, if any.
std::vector<Tensor> norm_before(const Checkpoint& checkpoint, const Tensor& tensor) {
    if (!checkpoint.tensors.contains(tensor.name)) return {};
    const std::string layer = tensor.name.substr(0, tensor.name.find('.', 4) + 1);
    const TensorRole role = role_of(checkpoint, tensor.name);
    std::string norm;
    if (role == TensorRole::output) norm = "output_norm";
    if (role == TensorRole::gate_or_up) norm = layer + "ffn_norm";
    if (role == TensorRole::query || role == TensorRole::key || role == TensorRole::value ||
        role == TensorRole::fused_qkv) {
        norm = layer + "attn_norm";
    }
    std::vector<Tensor> parts;
    for (const char* kind : {".weight", ".bias"}) {
        const auto part = checkpoint.tensors.find(norm + kind);
        if (part != checkpoint.tensors.end() && part->second.shape == std::vector{tensor.row_length()}) {
            parts.push_back(part->second);
        }
    }
    return parts;
}

bool is_stored_rotated(const Settings& settings, const std::string& name) {
    for (const char* key : {"prism.hadamard.weight_names", "prism.hadamard.inverse_weight_names"}) {
        const auto* names = std::get_if<Settings::Texts>(settings.find(key));
        if (names != nullptr && std::ranges::count(*names, name) > 0) return true;
    }
    return false;
}

// For a matrix in activation order, whose columns are not in the order of its inputs.
Quantizer::Importance by_column(const Quantizer::Importance& by_input, const Tensor& order) {
    return [=](int64_t matrix) {
        const std::vector<float> importance = by_input(matrix);
        std::vector<float> columns(importance.size());
        read_floats(order, matrix, columns);
        for (float& column : columns) column = importance[static_cast<size_t>(column)];
        return columns;
    };
}

void require_within(float limit, std::span<const float> values, const Tensor& tensor, int64_t first_row,
                    TensorType type) {
    if (all_within(limit, values)) return;
    const auto wrong =
        std::ranges::find_if_not(values, [&](float value) { return std::abs(value) <= limit; });
    const int64_t row = first_row + (wrong - values.begin()) / tensor.row_length();
    if (!std::isfinite(*wrong))
        fail("the tensor {} has {} in row {}; the model is damaged", tensor.name, *wrong, row);
    fail("the tensor {} has {} in row {}, which is too large for {}; keep it as bf16", tensor.name, *wrong,
         row, type_info(type).name);
}

// A matrix's feedback, which is in memory from the first read of the matrix until all its rows have been
// read.
class HeldFeedback {
public:
    HeldFeedback(Tensor source, int span, int64_t rows)
        : source_(std::move(source)), span_(span), rows_(rows) {}

    std::shared_ptr<const std::vector<float>> take(int64_t rows) {
        const std::scoped_lock lock(mutex_);
        if (!held_) held_ = std::make_shared<const std::vector<float>>(read_floats(source_));
        if (rows_read_ == 0 && !all_within(largest_half, *held_))
            fail("the calibration data are damaged: {} is not finite", source_.name);
        rows_read_ += rows;
        if (rows_read_ < rows_) return held_;
        rows_read_ = 0;
        return std::exchange(held_, nullptr);
    }

    Feedback of_matrix(std::span<const float> all, int64_t matrix) const {
        const int64_t size = source_.row_length() * (source_.shape.size() > 1 ? source_.shape[1] : 1);
        return {all.subspan(matrix * size % std::ssize(all), size), span_};
    }

private:
    const Tensor source_;
    const int span_;
    const int64_t rows_;
    std::mutex mutex_;
    int64_t rows_read_ = 0;
    std::shared_ptr<const std::vector<float>> held_;
};

std::shared_ptr<HeldFeedback> feedback_for(const Calibration& calibration, const Tensor& tensor) {
    const auto moments = calibration.moments.find(tensor.name);
    if (moments == calibration.moments.end()) return nullptr;
    const std::optional<Tensor>& feedback = moments->second->feedback;
    const std::optional<int> span = feedback ? feedback_span(*feedback, tensor.row_length()) : std::nullopt;
    return feedback && span ? std::make_shared<HeldFeedback>(*feedback, *span, tensor.row_count()) : nullptr;
}

}  // namespace

Quantizer::Quantizer(const Checkpoint& checkpoint, const Quantization& quantization)
    : checkpoint_(checkpoint),
      calibration_(std::make_shared<const Calibration>(
          quantization.calibration ? read_calibration(*quantization.calibration) : Calibration())) {
    if (!quantization.calibration) return;
    std::vector<std::string_view> lacking;
    int covered = 0;
    for (const auto& [name, tensor] : checkpoint.tensors) {
        const TensorRole role = role_of(checkpoint, name);
        if (role == TensorRole::exact || role == TensorRole::embedding) continue;
        const auto squares = calibration_->matrices.find(name);
        if (squares == calibration_->matrices.end()) {
            lacking.push_back(name);
            continue;
        }
        const int64_t needed = tensor.row_length() * (tensor.row_count() / tensor.shape[1]);
        if (std::ssize(squares->second.sums) != needed) {
            fail("{} is for another model: it has {} inputs for {}, which takes {}",
                 quantization.calibration->string(), squares->second.sums.size(), name, needed);
        }
        ++covered;
    }
    if (covered == 0)
        fail("{} is for another model: it has none of these matrices", quantization.calibration->string());
    if (lacking.empty()) return;
    log_warning("{} has nothing for {} of the matrices, such as {}", quantization.calibration->string(),
                lacking.size(), lacking.front());
}

Quantizer::Importance Quantizer::importance_of(const Tensor& tensor, bool with_first_token) const {
    // A rotation spreads each input over many columns.
    if (is_stored_rotated(checkpoint_.settings, tensor.name))
        return [width = tensor.row_length()](int64_t) { return std::vector<float>(width, 1); };
    Importance by_input = [calibration = calibration_, name = tensor.name, width = tensor.row_length(),
                           norm = norm_before(checkpoint_, tensor), with_first_token](int64_t matrix) {
        const auto measured = [&](const auto& sums, std::span<const float> extra = {}) {
            const auto first = sums.begin() + matrix * width % std::ssize(sums);
            if (!extra.empty()) extra = extra.subspan(first - sums.begin(), width);
            return tempered({first, first + width}, measured_floor, extra);
        };
        if (const auto squares = calibration->matrices.find(name);
            squares != calibration->matrices.end() && std::ssize(squares->second.sums) % width == 0) {
            const auto moments = calibration->moments.find(name);
            if (moments == calibration->moments.end()) return measured(squares->second.sums);
            const InputMoments& own = *moments->second;
            return with_first_token ? measured(own.squares, own.first_squares) : measured(own.squares);
        }
        // With no text to go by, a norm's weights say how large its outputs are.
        std::vector<float> squares(width);
        for (const Tensor& part : norm) {
            const std::vector<float> values = read_floats(part);
            for (int64_t column = 0; column < width; ++column)
                squares[column] += values[column] * values[column];
        }
        return tempered(std::move(squares), guessed_floor);
    };
    const auto order = checkpoint_.tensors.find(input_order_name(tensor.name));
    if (order == checkpoint_.tensors.end() || has_gguf_id(tensor.type)) return by_input;
    return by_column(by_input, checked_input_order(order->second, tensor));
}

Tensor Quantizer::convert(const Tensor& tensor, TensorType type, bool with_feedback) const {
    const bool holds_any_float = type == tensor.type || type == TensorType::f32 || type == TensorType::bf16;
    const float limit = holds_any_float ? std::numeric_limits<float>::max() : largest_half;
    const int64_t width = tensor.row_length();
    const int64_t matrix_rows = tensor.shape.size() > 1 ? tensor.shape[1] : 1;
    const int64_t row_bytes = byte_count(type, width);
    const SearchEffort effort =
        calibration_->matrices.contains(tensor.name) ? SearchEffort::full : SearchEffort::brief;
    // At 8 bits it would take thrice the time, for errors that are already below those of the inputs.
    const bool wants_feedback =
        with_feedback && is_quantized(type) && type != tensor.type && type != TensorType::q8_0;
    const auto feedback = wants_feedback ? feedback_for(*calibration_, tensor) : nullptr;
    Tensor result{tensor.name, type, tensor.shape};
    result.read = [=, importance_of_matrix = importance_of(tensor)](int64_t first,
                                                                    std::span<std::byte> bytes) {
        const int64_t count = std::ssize(bytes) / row_bytes;
        const size_t size = count * tensor.row_bytes();
        const auto buffer = std::make_unique_for_overwrite<std::byte[]>(type == tensor.type ? 0 : size);
        const std::span<std::byte> stored = type == tensor.type ? bytes : std::span(buffer.get(), size);
        tensor.read(first, stored);

        const auto tiles = feedback ? feedback->take(count) : nullptr;
        std::vector<float> values;
        std::vector<float> importance;
        for (int64_t done = 0, rows = 0; done < count; done += rows) {
            const int64_t row = first + done;
            rows = std::min(
                {count - done, matrix_rows - row % matrix_rows, (piece_values / width / 16 + 1) * 16});
            values.resize(rows * width);
            dequantize(tensor.type, stored.subspan(done * tensor.row_bytes(), rows * tensor.row_bytes()),
                       values);
            require_within(limit, values, tensor, row, type);
            if (type == tensor.type) continue;
            const std::span<std::byte> piece = bytes.subspan(done * row_bytes, rows * row_bytes);
            if (!is_quantized(type)) {
                quantize(type, values, piece);
                continue;
            }
            if (done == 0 || row % matrix_rows == 0) importance = importance_of_matrix(row / matrix_rows);
            fit_blocks(type, effort, values, importance, piece,
                       tiles ? feedback->of_matrix(*tiles, row / matrix_rows) : Feedback{});
        }
    };
    return result;
}

void quantize_plan(Plan& plan, const Checkpoint& checkpoint, const Quantization& quantization) {
    const Quantizer quantizer(checkpoint, quantization);
    const TypesByName types = choose_types(checkpoint, quantization);
    for (Tensor& matrix : plan.matrices) {
        const auto type = types.find(matrix.name);
        if (type == types.end() || type->second == matrix.type) continue;
        if (matrix.row_length() % type_info(type->second).block_values != 0) continue;  // it was transposed
        matrix = quantizer.convert(matrix, type->second);
    }
}

}  // namespace taruca
