#pragma once

#include <functional>

#include "formats/gguf/calibration.h"
#include "tools/perplexity.h"

namespace taruca {

// Runs the windows through the model, and through its MTP head if the plan has one, and sums the
// squares of each of the checkpoint's matrices' inputs. Given bytes for them, it gathers their moments too.
// `progress` is told how many tokens are done.
Calibration calibrate(Model& model, const Checkpoint& checkpoint, const Windows& windows,
                      std::optional<uint64_t> moment_bytes, const std::function<void(int64_t)>& progress);

}  // namespace taruca
