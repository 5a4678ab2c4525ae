#pragma once

#include "plan/plan.h"

namespace taruca {

// Makes the plan's matrices quantize to `type` as they are read. The output matrix goes no lower than
// q8_0. Routers stay as they are, as do matrices that would not shrink or whose rows do not fill blocks.
void quantize_plan(Plan& plan, TensorType type);

}  // namespace taruca
