#pragma once

#include <string_view>
#include <vector>

#include "backends/cpu/kernels.h"

namespace taruca::cpu {

struct InstructionSet {
    std::string_view name;
    const Kernels* kernels;
};

// Those that this processor runs, from the slowest to the fastest. `cap` names the fastest to allow.
std::vector<InstructionSet> usable_instruction_sets(std::string_view cap = "");

}  // namespace taruca::cpu
