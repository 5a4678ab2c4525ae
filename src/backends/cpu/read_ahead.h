#pragma once

#include <vector>

#include "backends/cpu/weights.h"

namespace taruca::cpu {

// The weights that each thread will start on in the next projection. With many threads, memory would
// otherwise stand idle at each barrier for a good part of a small matrix's time.
class ReadAhead {
public:
    void fill(const Plan& plan, const Weights& weights, int threads);

    // By thread, for the first projection after this operation; or null.
    const ThreadPool::Reading* after(int operation) const { return next_[operation]; }

private:
    std::vector<std::vector<ThreadPool::Reading>> readings_;  // by operation
    std::vector<const ThreadPool::Reading*> next_;
};

// As a decoding step shares out these matrices' tiles, or with fewer tiles than threads their strips.
std::vector<ThreadPool::Reading> first_readings(std::span<const Matrix* const> matrices, int threads);

}  // namespace taruca::cpu
