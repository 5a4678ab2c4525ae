#pragma once

#include <memory>

#include "backends/cpu/instruction_set.h"
#include "os/numa.h"
#include "plan/backend.h"

namespace taruca {

// With the fastest instruction set that the processor has and TARUCA_ISA allows, over the NUMA nodes.
std::unique_ptr<Backend> make_cpu_backend(int threads);

std::unique_ptr<Backend> make_cpu_backend(int threads, cpu::InstructionSet instruction_set,
                                          std::vector<NumaNode> nodes = {});

}  // namespace taruca
