#pragma once

#include <memory>

#include "backends/cpu/kernels.h"
#include "plan/backend.h"

namespace taruca::cpu {

Footprint footprint_of(const Plan& plan, const Capacity& capacity, const Kernels& kernels, int threads);

std::unique_ptr<Executor> make_executor(const Plan& plan, const Capacity& capacity, const Kernels& kernels,
                                        int threads);

}  // namespace taruca::cpu
