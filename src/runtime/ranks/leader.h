#pragma once

#include "models/network.h"
#include "runtime/placement.h"
#include "runtime/ranks/job.h"

namespace taruca::ranks {

// Takes the place of divide_budget() on rank 0 of a job. Every rank fits its share into its own budget, and
// the placement gets the least context and pages of any, their total footprint, and a back end that stands
// for all of them. `whole` is `model` with any multi-token head. Throws if some rank cannot run or hold its
// share.
void share_out(const std::shared_ptr<Job>& job, Placement& placement, const Checkpoint& model,
               const Checkpoint& whole, const BuildOptions& build);

}  // namespace taruca::ranks
