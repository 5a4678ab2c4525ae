#pragma once

#include "backends/cpu/products.h"

namespace taruca::cpu {

// See Route in plan/operations.h.
void route(Workspace& workspace, Rows logits, bool renormalize, Rows choices, Rows weights);
int64_t route_scratch_bytes(int experts, int threads);

struct ExpertMatrices {
    const Matrix& gate;
    const Matrix& up;
    const Matrix& down;
};

// See Experts in plan/operations.h. Rows are grouped by expert, so that each expert is read once.
void run_experts(Workspace& workspace, const Source& source, Rows choices, Rows weights,
                 const ExpertMatrices& matrices, Rows output);
// `slots` is rows times experts used.
int64_t experts_scratch_bytes(const Kernels& kernels, const ExpertMatrices& matrices, int64_t slots,
                              int threads);

}  // namespace taruca::cpu
