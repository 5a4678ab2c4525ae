#pragma once

#include "runtime/placement.h"

namespace taruca {

// Without --memory.
uint64_t default_budget();

// Sets the context, and the number of pages of each kind, of a placement and its draft model, from their
// footprints and the budget. If the experts crowd out a useful context, they get a cache and stay on disk.
// If nothing fits, the figures are the least that would do.
void divide_budget(Placement& placement);

}  // namespace taruca
