#pragma once

#include <string_view>

#include "models/blocks/decoder.h"

namespace taruca {

struct ExpertsOptions {
    bool renormalize;  // make the chosen experts' weights sum to 1, unless expert_weights_norm is set
};

// A softmax router, and the weighted sum of the feed-forward experts that it chooses.
Branch experts(const Scope& layer, const Input& input, const ExpertsOptions& options);

// A family's names for the block and for each expert's matrices.
struct ExpertNames {
    std::string_view block = "mlp";
    std::string_view gate = "gate_proj";
    std::string_view up = "up_proj";
    std::string_view down = "down_proj";
};

// Maps the counts, the router and the experts, which may be stored one by one or fused.
void map_experts(const Mapping& layer, int hidden_width, const ExpertNames& names = {});

}  // namespace taruca
