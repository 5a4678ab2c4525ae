#include "backends/cpu/weights.h"

#include <algorithm>

namespace taruca::cpu {
namespace {

int64_t padded_length(const Tensor& vector, const Kernels& kernels) {
    return vector.row_count() * vector.row_length() + kernels.tile_columns;
}

void load_tile(const Tensor& tensor, const Matrix& matrix, int64_t number, int columns,
               std::vector<std::byte>& staging) {
    const int64_t expert = number / matrix.tiles;
    const int64_t first_output = number % matrix.tiles * columns;
    const int64_t stored_bytes =
        std::min<int64_t>(columns, matrix.outputs - first_output) * tensor.row_bytes();
    staging.resize(columns * tensor.row_bytes());
    tensor.read(expert * matrix.outputs + first_output, std::span(staging).first(stored_bytes));
    std::fill(staging.begin() + stored_bytes, staging.end(), std::byte{0});
    for (int strip = 0; strip < tile_vectors; ++strip) {
        pack_strip(tensor.type, &staging[strip * matrix.strip_columns * tensor.row_bytes()], matrix.inputs,
                   matrix.strip_columns, matrix.strip(0, number * tile_vectors + strip));
    }
}

}  // namespace

Matrix::Matrix(const Tensor& tensor, const Kernels& all_kernels)
    : kernels(all_kernels.product(tensor.type)),
      inputs(static_cast<int>(tensor.shape[0])),
      outputs(static_cast<int>(tensor.shape[1])),
      experts(static_cast<int>(tensor.row_count() / outputs)),
      tiles(static_cast<int>(divide_rounding_up(outputs, all_kernels.tile_columns))),
      strip_columns(all_kernels.tile_columns / tile_vectors),
      strip_bytes(packed_column_bytes(tensor.type, inputs) * strip_columns),
      // An odd number of kibibytes, so that the four streams fall into different cache sets.
      strip_stride(round_up(strip_bytes * tiles * experts, 2048) + 1024) {}

int64_t Weights::bytes_needed(const Plan& plan, const Kernels& kernels) {
    int64_t bytes = 0;
    for (const Tensor& matrix : plan.matrices)
        bytes += Arena::bytes_for<std::byte>(Matrix(matrix, kernels).bytes());
    for (const Tensor& vector : plan.vectors)
        bytes += Arena::bytes_for<float>(padded_length(vector, kernels));
    return bytes;
}

Weights::Weights(const Plan& plan, const Kernels& kernels, ThreadPool& pool)
    : memory_(bytes_needed(plan, kernels)) {
    for (const Tensor& tensor : plan.vectors) {
        const std::span values(memory_.take<float>(padded_length(tensor, kernels)),
                               tensor.row_count() * tensor.row_length());
        read_floats(tensor, 0, values);
        vectors_.add(values);
    }

    std::vector<int64_t> first_tiles{0};  // of each matrix, counted over all of them
    for (const Tensor& tensor : plan.matrices) {
        Matrix& matrix = matrices_.emplace_back(tensor, kernels);
        matrix.data = memory_.take<std::byte>(matrix.bytes());
        first_tiles.push_back(first_tiles.back() + int64_t{matrix.tiles} * matrix.experts);
    }
    std::vector<std::vector<std::byte>> staging(pool.size());
    pool.for_each(first_tiles.back(), [&](int64_t tile, int thread) {
        const auto index =
            static_cast<int>(std::ranges::upper_bound(first_tiles, tile) - first_tiles.begin() - 1);
        load_tile(plan.matrices[MatrixId{index}], matrices_[MatrixId{index}], tile - first_tiles[index],
                  kernels.tile_columns, staging[thread]);
    });
}

}  // namespace taruca::cpu
