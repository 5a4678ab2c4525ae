#pragma once

#include <memory>

#include "backends/cpu/instruction_set.h"
#include "plan/backend.h"

namespace taruca {

// With the fastest instruction set that the processor has and TARUCA_ISA allows.
std::unique_ptr<Backend> make_cpu_backend(int threads);

std::unique_ptr<Backend> make_cpu_backend(int threads, cpu::InstructionSet instruction_set);

}  // namespace taruca
