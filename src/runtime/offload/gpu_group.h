#pragma once

#include <memory>
#include <vector>

#include "plan/backend.h"
#include "runtime/options.h"

namespace taruca {

// Several GPUs as one. Each holds consecutive layers with their caches, in the proportions of the options'
// `rank_shares`, or else of its free memory. The last also has the embedding and the output. A null
// one is passed over.
std::unique_ptr<Backend> make_gpu_group(std::vector<std::unique_ptr<Backend>> gpus,
                                        const ModelOptions& options);

}  // namespace taruca
