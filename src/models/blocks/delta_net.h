#pragma once

#include "models/blocks/decoder.h"

// Linear attention by the delta rule: convolved queries, keys and values, a scan, and a gated norm.
namespace taruca {

// Which key head serves value head j of n, with k key heads: j / (n / k) if grouped, and j % k if tiled.
enum class HeadOrder { grouped, tiled };

// With one decay for each head (arXiv 2412.06464). It takes the input matrices apart or in any fused form.
Branch gated_delta_net(const Scope& layer, const Input& input, HeadOrder order,
                       Function output_gate = Function::silu);

// With a decay for each channel of a key (arXiv 2510.26692). Decay and gate each come from two low-rank
// matrices, or from the first alone. With kda.gate_lower_bound, the decay's logarithm is that times a
// sigmoid. Files differ in the sign of ssm_a.
Branch channel_delta_net(const Scope& layer, const Input& input, bool positive_rates = false);

// Maps the config's linear_* sizes and the tensors under "linear_attn.". Folders hold grouped heads.
void map_gated_delta_net(const Mapping& layer, HeadOrder order);

// Maps the tensors under "self_attn.", with low-rank matrices.
void map_channel_delta_net(const Mapping& layer);

// Of those, all but the decay's, the gate's and the output's.
void map_channel_delta_inputs(const Mapping& layer, const std::string& block);

}  // namespace taruca
