#pragma once

#include <memory>

#include "plan/backend.h"
#include "runtime/options.h"

namespace taruca {

// Of the kind that the options' device would take, and that could share a model. It starts none of them.
int count_gpus(const ModelOptions& options);

// As make_backend(), with all of those as one GPU. There must be several. Without -ts, one that fails is left
// out.
std::unique_ptr<Backend> make_backend_on_all_gpus(const ModelOptions& options, int trained_context);

}  // namespace taruca
