#pragma once

#include "models/blocks/decoder.h"

namespace taruca {

// DeepSeek V4's attention. One head is both key and value, and RoPE turns its end, so each result is turned
// back. A row sees a window, and the entries of a cache that the layer's attention.compress_ratios
// compresses: all of them, or those that an indexer chooses. The output matrix is of low rank, for each group
// of heads.
Branch compressed_attention(const Scope& layer, const Input& input, RopeId rope);

// Maps the tensors under "attn.", with those of a compressor and of its indexer if the layer has them.
void map_compressed_attention(const Mapping& layer, bool compressed, bool indexed);

}  // namespace taruca
