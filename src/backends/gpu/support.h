#pragma once

#include "backends/gpu/arguments.h"
#include "backends/gpu/weight_layout.h"
#include "plan/plan.h"

namespace taruca::gpu {

constexpr int max_taps = 32;
constexpr int max_scan_key = 512;

template <class Kind, class... Kinds>
constexpr bool is_one_of = (std::is_same_v<Kind, Kinds> || ...);

template <class Kind>
constexpr bool lacks_kernels =
    is_one_of<Kind, EmbedNgrams, Blend, Clip, WeighStreams, MatchStreams, Compress, Select>;

inline bool suits(const Cache& cache) {
    return cache.stride == 1 && !cache.gathered && std::max(cache.key_size, cache.value_size) <= max_head;
}

// Whether the kernels can run an operation: its sizes must be within what they keep in registers and shared
// memory. This needs no device, and is inline so that the program can list it without a module.
inline bool has_kernels_for(const Plan& plan, const Operation& operation) {
    bool takes_weights = true;
    for_each_field(operation,
                   [&](const MatrixId& id, bool) { takes_weights &= has_layout(plan.matrices[id].type); });
    for_each_field(operation, [&](const InputTransform&, bool) { takes_weights = false; });
    if (!takes_weights) return false;
    bool has_soft_caps = false;
    for_each_field(operation, [&](const Activation& activation, bool) {
        has_soft_caps = activation.gate_soft_cap != 0 || activation.up_soft_cap != 0;
    });
    const auto* attend = std::get_if<Attend>(&operation);
    if (has_soft_caps || (attend != nullptr && (attend->profiles || attend->row_sinks))) return false;
    const auto fits = [&]<class Kind>(const Kind& known) {
        if constexpr (lacks_kernels<Kind>) {
            return false;
        } else if constexpr (is_one_of<Kind, PrepareAttention>) {
            return suits(plan.caches[known.cache]);
        } else if constexpr (is_one_of<Kind, Attend>) {
            return suits(plan.caches[known.cache]) && !known.output_rope;
        } else if constexpr (is_one_of<Kind, Convolve>) {
            return plan.states[known.state].rows < max_taps;
        } else if constexpr (is_one_of<Kind, Scan>) {
            return plan.states[known.state].rows <= max_scan_key && known.decay_floor == 0;
        } else if constexpr (is_one_of<Kind, Route>) {
            return !known.given && !known.rival_gap && known.score != Route::Score::root_of_softplus &&
                   plan.width(known.logits) <= max_experts &&
                   (!known.groups || known.groups->count <= max_experts / 2);
        } else if constexpr (is_one_of<Kind, Experts>) {
            const Tensor& stack = plan.matrices[known.gate.matrix];
            return stack.row_count() / stack.shape[1] <= max_experts;
        } else {
            static_assert(is_one_of<Kind, Embed, Project, GatedProject, ProjectHeads, Combine, Steer,
                                    MixStreams, Exchange, KeepOutputRows>,
                          "state the operation's limits here");
            return true;
        }
    };
    return std::visit(fits, operation);
}

}  // namespace taruca::gpu
