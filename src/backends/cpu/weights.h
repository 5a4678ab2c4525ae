#pragma once

#include <map>

#include "backends/cpu/matrix.h"
#include "backends/cpu/workspace.h"
#include "plan/plan.h"

namespace taruca::cpu {

// A plan's matrices and vectors, read in parallel and packed on the way, so that they are held once.
// Each NUMA node of the pool holds the tiles that its threads start on.
class Weights {
public:
    using Matrices = std::map<MatrixId, Matrix>;

    // `cached` are an expert cache's matrices, which it holds and fills itself.
    Weights(const Plan& plan, const Kernels& kernels, ThreadPool& pool, const Matrices& cached = {});

    // On each of so many NUMA nodes.
    static std::vector<int64_t> bytes_needed(const Plan& plan, const Kernels& kernels, int nodes,
                                             const Matrices& cached = {});

    const Matrix& operator[](MatrixId id) const { return matrices_[id]; }
    // Followed by a tile's width of zeros.
    const float* operator[](VectorId id) const { return vectors_[id].data(); }
    size_t length(VectorId id) const { return vectors_[id].size(); }

private:
    std::vector<Arena> memory_;  // by node
    Table<MatrixId, Matrix> matrices_;
    Table<VectorId, std::span<const float>> vectors_;
};

}  // namespace taruca::cpu
