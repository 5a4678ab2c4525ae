#pragma once

#include "backends/cuda/cuda_device.h"

namespace taruca::cuda {

// The first submission goes call by call, since prompts and copies seldom have a second. Later ones replay a
// CUDA graph.
std::unique_ptr<gpu::Commands> make_cuda_commands(CudaDevice& device);

}  // namespace taruca::cuda
