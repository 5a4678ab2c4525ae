#pragma once

#include <string_view>

#include "models/blocks/decoder.h"

// How a decoder's layer reads what the encoder has left. Both use the cache of that layer's own attention.
// The tensors are `prefix` and then q, k, v and o.
namespace taruca {

// For the end of the encoder's pass.
void remember_source(const Scope& scope, std::string_view prefix, ValueId encoded, CacheId cache);

Branch cross_attention(const Scope& scope, std::string_view prefix, const Input& input, CacheId cache,
                       float scale);

}  // namespace taruca
