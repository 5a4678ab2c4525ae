#include "backends/cpu/read_ahead.h"

#include <algorithm>
#include <utility>

namespace taruca::cpu {
namespace {

// More than a thread fetches at a barrier, and four of them fit any second-level cache.
constexpr int64_t max_stream_bytes = 32 << 10;

// Which experts will be read is not known in time.
std::vector<const Matrix*> projected_matrices(const Operation& operation, const Weights& weights) {
    if (const auto* gated = std::get_if<GatedProject>(&operation)) return {&weights[gated->gate.matrix]};
    std::vector<const Matrix*> matrices;
    if (const auto* project = std::get_if<Project>(&operation)) {
        for (const Projection& projection : project->projections)
            matrices.push_back(&weights[projection.linear.matrix]);
    }
    return matrices;
}

}  // namespace

std::vector<ThreadPool::Reading> first_readings(std::span<const Matrix* const> matrices, int threads) {
    int64_t tiles = 0;
    for (const Matrix* matrix : matrices) tiles += matrix->tiles;
    const int parts = tiles < threads ? tile_vectors : 1;
    const auto first_task = [&](int thread) { return divide_rounding_up(tiles * parts * thread, threads); };

    std::vector<ThreadPool::Reading> readings(threads);
    int thread = 0;
    int64_t end = 0;  // of the tasks so far
    for (size_t node = 0; node < matrices.front()->shards.size(); ++node) {
        for (const Matrix* matrix : matrices) {
            const Matrix::Shard& shard = matrix->shards[node];
            const int64_t begin = std::exchange(end, end + int64_t{shard.tiles} * parts);
            for (; first_task(thread) < end; ++thread) {
                const int64_t tasks = std::min(first_task(thread + 1), end) - first_task(thread);
                const auto strip = static_cast<int>(shard.first_tile * tile_vectors +
                                                    (first_task(thread) - begin) * tile_vectors / parts);
                // A lone strip is cut into four.
                const int64_t bytes =
                    matrix->strip_bytes * (parts == 1 ? tasks : std::min<int64_t>(tasks, 1)) / parts;
                readings[thread] = {matrix->strip(0, strip), parts == 1 ? shard.strip_stride : bytes,
                                    std::min(bytes, max_stream_bytes)};
            }
        }
    }
    return readings;
}

void ReadAhead::fill(const Plan& plan, const Weights& weights, int threads) {
    readings_.resize(plan.operations.size());
    next_.resize(plan.operations.size());
    for (const Pass& pass : plan.passes) {
        for (int index = pass.end - 1; index > pass.begin; --index) {
            const auto matrices = projected_matrices(plan.operations[index], weights);
            if (!matrices.empty()) readings_[index] = first_readings(matrices, threads);
            next_[index - 1] = matrices.empty() ? next_[index] : readings_[index].data();
        }
    }
}

}  // namespace taruca::cpu
