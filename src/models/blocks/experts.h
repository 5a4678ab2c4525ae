#pragma once

#include <optional>
#include <string_view>

#include "models/blocks/feed_forward.h"

namespace taruca {

// The values of GGUF's expert_gating_func.
namespace gating {
constexpr int softmax = 1;
constexpr int sigmoid = 2;
constexpr int softmax_of_chosen = 3;
constexpr int root_of_softplus = 4;
}  // namespace gating

struct ExpertsOptions {
    bool renormalize;  // make the chosen experts' weights sum to 1, unless expert_weights_norm is set
    int gating = gating::softmax;  // unless expert_gating_func is set
    Activation activation;
    bool gated = true;
    bool weigh_input = false;           // an expert's weight multiplies its input, not its output
    std::optional<Input> router_input;  // if it is not the experts' own
    bool bias_on_logits = false;        // the selection bias is added to the logits, and not to the scores
    std::optional<float> rival_gap;     // see Route
    std::optional<ValueId> choices;     // if the router only weighs them
};

// A router, and the weighted sum of the feed-forward experts that it chooses. The layer's settings and
// tensors give any selection bias, groups, scale and clamp, any narrower latent that the experts work in, and
// any shared expert with its optional sigmoid gate. As in transformers, a group is worth its best expert
// under softmax, and its best two under sigmoid.
Branch experts(const Scope& layer, const Input& input, const ExpertsOptions& options);

// Experts if the layer has a router, and otherwise a plain block with the same activation.
Branch feed_forward_or_experts(const Scope& layer, const Input& input, const ExpertsOptions& options);

// A family's names for the block, and for what lies in it.
struct ExpertNames {
    std::string_view block = "mlp";
    std::string_view router = "gate";
    std::string_view gate = "gate_proj";  // empty if there is none, in a shared expert too
    std::string_view up = "up_proj";
    std::string_view down = "down_proj";
    std::string_view selection_bias;  // with no ".bias", such as "gate.e_score_correction_bias"
    std::string_view shared;          // such as "shared_experts"; its matrices have the default names
    std::string_view shared_gate;
    bool inputs_first =
        false;  // fused experts are [experts][inputs][outputs], unless their shape rules it out
    bool squares_as_usual = false;  // or unless it allows both
};

// Maps the counts, the router and the experts, which may be stored one by one or fused.
void map_experts(const Mapping& layer, int hidden_width, ExpertNames names = {});

constexpr ExpertNames deepseek_experts{.selection_bias = "gate.e_score_correction_bias",
                                       .shared = "shared_experts"};

// A plain block if is_leading_dense_layer(), and otherwise experts of moe_intermediate_size.
void map_feed_forward_or_experts(const Mapping& layer, const ExpertNames& names = {});

// The counts alone, for a family that stores its experts in another way. Returns how many there are.
int map_expert_counts(const Mapping& layer, int hidden_width);

// Maps those that the config has of norm_topk_prob, routed_scaling_factor, n_group, topk_group,
// first_k_dense_replace and the count of shared experts.
void map_routing(const Mapping& model, int gating);

// Whether the config's mlp_layer_types, or else its first_k_dense_replace, leave this layer without experts.
bool is_leading_dense_layer(const Mapping& layer);

// Whether the config's decoder_sparse_step and mlp_only_layers give this layer experts.
bool is_sparse_layer(const Mapping& layer);

}  // namespace taruca
