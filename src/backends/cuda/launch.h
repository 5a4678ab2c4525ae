#pragma once

#include <optional>
#include <vector>

#include "backends/gpu/device.h"

namespace taruca::cuda {

// The shared memory that every card from sm_80 up lets a block have, and that Hopper does.
constexpr int least_shared_bytes = 99 << 10;
constexpr int hopper_shared_bytes = 227 << 10;

// What a card's grids depend on. Its results depend on none of it.
struct Card {
    int multiprocessors;
    int shared_bytes = least_shared_bytes;  // of a block, static and dynamic together
    bool has_wgmma = false;
};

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
                                  int64_t workgroups, Launch* before, const Card& card);

}  // namespace taruca::cuda
