#pragma once

#include <vector>

#include "models/blocks/decoder.h"

// AltUp (arXiv 2301.13310): there are several streams, and a layer works on the first alone. It predicts each
// from all, and corrects them by how far off the first one's prediction was.
namespace taruca {

using Streams = std::vector<Residual>;

// The embedding, and projections of it that are given its magnitude.
Streams widen_stream(const Scope& model, const Residual& embedding);

Streams predict_streams(const Scope& layer, const Streams& streams);

// Corrects them in place, and uses up `result`, which the layer made of the first.
void correct_streams(const Scope& layer, const Streams& predicted, const Residual& result);

// The mean of the first, and of projections of the others that are given its magnitude.
Residual join_streams(const Scope& model, const Streams& streams);

void map_alternating_updates(const Mapping& model);

}  // namespace taruca
