#pragma once

#include <memory>

#include "backends/gpu/device.h"
#include "plan/backend.h"

namespace taruca::gpu {

// `threads` repack the weights as they load.
std::unique_ptr<Backend> make_backend(std::shared_ptr<Device> device, int threads);

}  // namespace taruca::gpu
