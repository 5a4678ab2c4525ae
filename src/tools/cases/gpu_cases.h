#pragma once

#include "tools/cases/operation_cases.h"

// A GPU chooses among kernels by the sizes of the step and of the model, so it needs more than the common
// cases at one size of step.
namespace taruca {

// Sizes that have kernels of their own, and scales that a driver may take for zero.
std::vector<OperationCase> gpu_cases();

struct StepsVerdict {
    double error;    // as relative_error() has it
    bool same_bits;  // as in one step
};

// Takes one sequence through steps of 1 to 104 rows, and past attention's first segment.
StepsVerdict check_in_steps(OperationCase check, const Plan& plan, const Backend& backend,
                            const Backend& reference);

}  // namespace taruca
