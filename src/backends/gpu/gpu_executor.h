#pragma once

#include "backends/gpu/device.h"
#include "plan/backend.h"

namespace taruca::gpu {

Footprint footprint_of(const Plan& plan, const Capacity& capacity, const DeviceTraits& traits);

std::unique_ptr<Executor> make_executor(std::shared_ptr<Device> device, const Plan& plan,
                                        const Capacity& capacity, int threads);

}  // namespace taruca::gpu
