#pragma once

#include <optional>
#include <vector>

#include "backends/gpu/device.h"

namespace taruca::cuda {

// What every card from sm_80 up lets a block have, static and dynamic together.
constexpr int max_shared_bytes = 99 << 10;

// One grid, ready for CUDA's runtime, or for the emulator.
struct Launch {
    const void* entry;
    int threads;
    int blocks = 0;
    int shared_bytes = 0;
    int parts = 0;
    std::vector<std::byte> argument;  // the kernel's only one
};

// Adds a launch of the shared layer to the grid `before`, if one is given and can take it, and returns
// nothing. Otherwise it returns a new grid.
std::optional<Launch> plan_launch(const gpu::Kernel& kernel, std::span<const std::byte> arguments,
                                  int64_t workgroups, Launch* before, bool has_wgmma);

}  // namespace taruca::cuda
