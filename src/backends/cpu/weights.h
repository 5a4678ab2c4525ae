#pragma once

#include <vector>

#include "backends/cpu/packing.h"
#include "backends/cpu/workspace.h"
#include "plan/plan.h"

namespace taruca::cpu {

// A matrix in the layout of packing.h. The last tile of each expert is padded with zero rows.
struct Matrix {
    Matrix(const Tensor& tensor, const Kernels& all_kernels);

    int64_t bytes() const { return strip_stride * tile_vectors; }
    // `index` counts the strips of one expert.
    std::byte* strip(int64_t expert, int64_t index) const {
        return data + index % tile_vectors * strip_stride +
               (expert * tiles + index / tile_vectors) * strip_bytes;
    }
    Tile tile(int64_t expert, int64_t index) const {
        return {strip(expert, index * tile_vectors), strip_stride};
    }

    ProductKernels kernels;
    int inputs;
    int outputs;
    int experts;
    int tiles;
    int strip_columns;
    int64_t strip_bytes;
    int64_t strip_stride;
    std::byte* data = nullptr;  // set once loaded
};

// A plan's matrices and vectors, read in parallel and packed on the way, so that they are held once.
class Weights {
public:
    Weights(const Plan& plan, const Kernels& kernels, ThreadPool& pool);

    static int64_t bytes_needed(const Plan& plan, const Kernels& kernels);

    const Matrix& operator[](MatrixId id) const { return matrices_[id]; }
    // Followed by a tile's width of zeros.
    const float* operator[](VectorId id) const { return vectors_[id].data(); }
    size_t length(VectorId id) const { return vectors_[id].size(); }

private:
    Arena memory_;
    Table<MatrixId, Matrix> matrices_;
    Table<VectorId, std::span<const float>> vectors_;
};

}  // namespace taruca::cpu
