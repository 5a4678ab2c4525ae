#pragma once

#include <memory>

#include "backends/cpu/kernels.h"
#include "os/numa.h"
#include "plan/backend.h"

namespace taruca::cpu {

// What a plan runs on.
struct Processor {
    const Kernels& kernels;
    int threads;
    std::vector<NumaNode> nodes;  // none, or those to share the threads and weights among

    int node_count() const { return nodes.empty() ? 1 : static_cast<int>(nodes.size()); }
};

Footprint footprint_of(const Plan& plan, const Capacity& capacity, const Processor& processor);

std::unique_ptr<Executor> make_executor(const Plan& plan, const Capacity& capacity,
                                        const Processor& processor);

}  // namespace taruca::cpu
