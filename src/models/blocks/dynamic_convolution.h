#pragma once

#include "models/blocks/decoder.h"

namespace taruca {

// The block, with its input and its result each convolved along the rows that a sequence has in the batch.
// A tap is a learned weight for each value, plus a projection of the input for each group of values.
// It is the block alone if the layer has no tensor "<name>_proj".
Branch between_convolutions(const Scope& layer, const std::string& name, const Input& input,
                            const std::function<Branch(const Input&)>& block);

void map_convolutions(const Mapping& layer, const std::string& from, const std::string& name);

}  // namespace taruca
