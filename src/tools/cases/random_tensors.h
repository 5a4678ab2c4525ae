#pragma once

#include <random>

#include "tensor/tensor.h"

namespace taruca {

// Seeded tensors of any type, for checking back ends.
class RandomTensors {
public:
    // Every bit of a quantized block is random. The first rows repeat blocks of extreme codes.
    Tensor weights(TensorType type, std::vector<int64_t> shape);

    // F16 weights, or blocks whose scales and offsets, are all too small to be normal numbers. A GPU
    // must take the type.
    Tensor subnormal_weights(TensorType type, std::vector<int64_t> shape);

    Tensor normal(std::vector<int64_t> shape, float mean, float deviation);

    // Rows that come out of rounding to 8 bits as whole levels, so that a quantized matmul can be held to
    // float precision. Each `block` of values has a scale of its own. Row 0 is all at the upper extreme,
    // and row 1 at the lower. With `blur`, values are up to that many levels away from whole ones.
    Tensor exact_inputs(int64_t width, int64_t rows, int block, float blur = 0);

private:
    std::vector<std::byte> random_block(TensorType type);

    std::mt19937 generator_{1};
};

}  // namespace taruca
