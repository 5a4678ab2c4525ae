#pragma once

#include <string_view>

#include "runtime/placement.h"

// Which quantization suits a budget. All of it is worked out from the header.
namespace taruca {

// No other model is quantized unasked.
bool is_mostly_floats(const Checkpoint& checkpoint);

// The mix for a model whose user has named none, given its placement as stored. It is empty, for "as stored",
// unless the model is of floats and would be refused, have little context, or crawl with its experts on disk.
// Free memory varies, so the `last` answer stands while it suits, unless a better one has room to spare.
std::string_view choose_mix(const Placement& stored, const Checkpoint& checkpoint,
                            std::string_view last = {});

// As require_fit(), and the error also says which --quant would fit, or what the smallest would need.
void require_fit_or_advise(const Placement& placement, const Checkpoint& checkpoint);

}  // namespace taruca
