#pragma once

#include <limits>
#include <memory>

#include "plan/backend.h"
#include "runtime/options.h"

namespace taruca {

// The options' device itself. `automatic` takes CUDA, then a real Vulkan GPU, then the CPU, and passes over a
// GPU that fails a brief check. Throws if a device that was asked for cannot be had.
std::unique_ptr<Backend> make_device(const ModelOptions& options);

// The same, but a GPU comes with the CPU, which takes whatever it cannot hold or run.
std::unique_ptr<Backend> make_backend(const ModelOptions& options,
                                      int trained_context = std::numeric_limits<int>::max());

}  // namespace taruca
