#pragma once

#include <vector>

#include "models/blocks/decoder.h"

// Attention over depth, in place of one residual stream. The layers come in blocks, each with a stream of its
// own, and a layer reads a blend of the streams so far.
namespace taruca {

struct BlockStreams {
    std::vector<ValueId> finished;  // normalised
    Residual current;

    // Appends the norm of the current one, which comes last.
    std::vector<ValueId> sources(const Scope& scope) const;
};

// Appends the blend that row `index` of the tensor `queries`, which has `count` rows, asks for.
ValueId blend(const Scope& scope, const std::vector<ValueId>& sources, std::string_view queries,
              int index = 0, int count = 1);

// Appends (1 - forget) * input + gain * message, by the low-rank gates `name`_down, _forget and _gain.
ValueId receive_message(const Scope& layer, std::string_view name, ValueId input, ValueId message);

}  // namespace taruca
