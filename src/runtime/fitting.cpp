#include "runtime/fitting.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/error.h"
#include "base/units.h"

namespace taruca {
namespace {

// The best comes first. The last loses so much that it is only ever suggested.
constexpr auto mix_ladder =
    std::to_array<std::string_view>({"", "q8_0", "q6_k", "q5_k_m", "q4_k_m", "iq4_xs", "q3_k_m", "q2_k"});
constexpr auto unasked_mixes = std::span(mix_ladder).first(mix_ladder.size() - 1);

// With half of the experts in memory, about a fifth of those that a token needs are read.
constexpr double min_brisk_cached_share = 0.5;

bool runs_well(const Placement& placement) {
    return placement.fits() && has_ample_context(placement) &&
           placement.cached_share >= min_brisk_cached_share;
}

// Failing those that run well, the one with the most context. Empty if none fits.
std::string_view best_mix_of(std::span<const std::string_view> choices, const Placement& placement,
                             const Checkpoint& checkpoint, bool must_run_well) {
    std::string_view best;
    for (int longest = 0; const std::string_view mix : choices) {
        const Placement trial = estimate_with(placement, checkpoint, mix, placement.budget);
        if (runs_well(trial)) return mix;
        if (must_run_well || !trial.fits() || trial.context <= longest) continue;
        best = mix;
        longest = trial.context;
    }
    return best;
}

}  // namespace

bool is_mostly_floats(const Checkpoint& checkpoint) {
    double lead = 0;
    for (const auto& [name, tensor] : checkpoint.tensors)
        lead += static_cast<double>(tensor.value_count()) * (is_quantized(tensor.type) ? -1 : 1);
    return lead > 0;
}

std::string_view choose_mix(const Placement& stored, const Checkpoint& checkpoint, std::string_view last) {
    // Vectors are compared with those of other days, and each rank has a budget of its own.
    if (stored.embedding || !stored.options.cluster.expired() || !is_mostly_floats(checkpoint)) return "";
    const auto suits = [&](std::string_view mix, uint64_t budget) {
        return runs_well(estimate_with(stored, checkpoint, mix, budget));
    };
    const auto known = std::ranges::find(unasked_mixes, last);
    if (!last.empty() && known != unasked_mixes.end() && suits(last, stored.budget)) {
        return *std::find_if(unasked_mixes.begin(), known,
                             [&](std::string_view mix) { return suits(mix, stored.budget / 5 * 4); });
    }
    return runs_well(stored) ? "" : best_mix_of(unasked_mixes.subspan(1), stored, checkpoint, stored.fits());
}

void require_fit_or_advise(const Placement& placement, const Checkpoint& checkpoint) try {
    require_fit(placement);
} catch (const Error& error) {
    if (!placement.options.cluster.expired()) throw;
    const std::string_view mix = best_mix_of(std::span(mix_ladder).subspan(1), placement, checkpoint, false);
    if (!mix.empty()) {
        fail("{}. It would fit with --quant {}{}", error.what(), mix,
             mix == mix_ladder.back() ? ", which loses much of its quality" : "");
    }
    const Placement least = estimate_with(placement, checkpoint, mix_ladder.back(), placement.budget);
    if (!least.fits_on_device() || least.total_bytes() >= placement.total_bytes()) throw;
    fail("{}. Even with --quant {} it would need {}", error.what(), mix_ladder.back(),
         format_size(least.total_bytes()));
}

}  // namespace taruca
