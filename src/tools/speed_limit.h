#pragma once

#include <optional>

#include "runtime/placement.h"

namespace taruca {

// Tokens a second for one sequence, without speculation, if the device ran at its ceilings.
struct SpeedLimit {
    double prompt;  // of one full step
    double reply;
    double reply_at_full_context;
};

// Reads no weights, but takes about a second to measure the device. Nothing if that makes no claim to speed.
std::optional<SpeedLimit> estimate_speed(const Placement& placement);

}  // namespace taruca
