#include "tensor/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cassert>
#include <cstring>
#include <memory>
#include <numeric>
#include <utility>

#include "tensor/quantize.h"

namespace taruca {

int64_t Tensor::row_count() const {
    return std::accumulate(shape.begin() + 1, shape.end(), int64_t{1}, std::multiplies());
}

void read_floats(const Tensor& tensor, int64_t first_row, std::span<float> values) {
    std::vector<std::byte> bytes(byte_count(tensor.type, std::ssize(values)));
    tensor.read(first_row, bytes);
    dequantize(tensor.type, bytes, values);
}

std::vector<float> read_floats(const Tensor& tensor) {
    std::vector<float> values(tensor.value_count());
    read_floats(tensor, 0, values);
    return values;
}

Tensor tensor_from_bytes(std::string name, TensorType type, std::vector<int64_t> shape,
                         std::vector<std::byte> bytes) {
    Tensor tensor{std::move(name), type, std::move(shape)};
    assert(tensor.bytes() == std::ssize(bytes));
    tensor.read = [data = std::make_shared<const std::vector<std::byte>>(std::move(bytes)),
                   row_bytes = tensor.row_bytes()](int64_t first_row, std::span<std::byte> destination) {
        std::copy_n(data->begin() + first_row * row_bytes, destination.size(), destination.begin());
    };
    return tensor;
}

Tensor tensor_from_floats(std::string name, std::vector<int64_t> shape, std::span<const float> values) {
    const auto bytes = std::as_bytes(values);
    return tensor_from_bytes(std::move(name), TensorType::f32, std::move(shape),
                             {bytes.begin(), bytes.end()});
}

Tensor computed_tensor(std::string name, std::vector<int64_t> shape,
                       std::function<void(int64_t first_row, std::span<float> values)> fill) {
    const auto read = [fill = std::move(fill)](int64_t first_row, std::span<std::byte> bytes) {
        std::vector<float> values(bytes.size() / sizeof(float));
        fill(first_row, values);
        std::memcpy(bytes.data(), values.data(), bytes.size());
    };
    return {std::move(name), TensorType::f32, std::move(shape), read};
}

std::string format_shape(std::span<const int64_t> shape) {
    return fmt::format("[{}]", fmt::join(shape, ", "));
}

}  // namespace taruca
