#pragma once

#include <memory>

#include "plan/backend.h"
#include "runtime/options.h"

namespace taruca {

// A GPU and the CPU as one back end, which decides for each plan what lives where. See docs/hardware.md.
std::unique_ptr<Backend> make_offload_backend(std::unique_ptr<Backend> gpu, std::unique_ptr<Backend> cpu,
                                              const ModelOptions& options, int trained_context);

// Runs steps of several sizes through one tiny layer, and throws unless the reference gives the same. It is
// there to catch a broken driver; `taruca ops --check` is the full comparison.
void require_agreement_with_reference(const Backend& backend);

}  // namespace taruca
