#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tensor/tensor_type.h"

namespace taruca {

// A description of a tensor and a way to read it. It holds no weights, is cheap to copy, and keeps its
// file open. Transforming one (permuting, stacking, quantizing) wraps its reader.
struct Tensor {
    // Fills `bytes`, a whole number of rows, from `first_row` on. Safe to call from many threads.
    using Reader = std::function<void(int64_t first_row, std::span<std::byte> bytes)>;

    std::string name;
    TensorType type;
    std::vector<int64_t> shape;  // fastest first, as in GGUF: a linear layer is [inputs, outputs]
    Reader read;
    bool from_fp8 = false;  // if it is f16: every value is an E4M3 number, so a back end may keep bytes

    int64_t row_length() const { return shape.front(); }
    int64_t row_count() const;  // over all the other dimensions
    int64_t value_count() const { return row_count() * row_length(); }
    int64_t row_bytes() const { return byte_count(type, row_length()); }
    int64_t bytes() const { return row_count() * row_bytes(); }
};

// Fills `values`, a whole number of rows, from `first_row` on.
void read_floats(const Tensor& tensor, int64_t first_row, std::span<float> values);
std::vector<float> read_floats(const Tensor& tensor);

// Tensors that own their data.
Tensor tensor_from_bytes(std::string name, TensorType type, std::vector<int64_t> shape,
                         std::vector<std::byte> bytes);
Tensor tensor_from_floats(std::string name, std::vector<int64_t> shape, std::span<const float> values);

// An f32 tensor whose rows are worked out when they are read.
Tensor computed_tensor(std::string name, std::vector<int64_t> shape,
                       std::function<void(int64_t first_row, std::span<float> values)> fill);

// Such as "[2048, 512]".
std::string format_shape(std::span<const int64_t> shape);

}  // namespace taruca
