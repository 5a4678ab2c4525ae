#pragma once

#include <cstdint>

namespace taruca {

using Token = int32_t;  // an index into a model's vocabulary

}  // namespace taruca
