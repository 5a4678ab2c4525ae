#include "engine/sampling/candidates.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace taruca {

double total_weight(std::span<const Candidate> candidates) {
    double total = 0;
    for (const Candidate& candidate : candidates) total += candidate.weight;
    return total;
}

void keep_best(Candidates& candidates, size_t count) {
    if (count >= candidates.size()) return;
    std::ranges::nth_element(candidates, candidates.begin() + count - 1, is_better);
    candidates.resize(count);
}

// By halving: linear time, and no sort.
void keep_weight(Candidates& candidates, double weight, size_t min_count) {
    auto first = candidates.begin();  // those before it are kept
    auto last = candidates.end();     // those from it on are dropped
    while (last - first > 1) {
        const auto middle = first + (last - first) / 2;
        std::ranges::nth_element(first, middle, last, is_better);
        const double better_half = total_weight({first, middle});
        if (better_half >= weight) {
            last = middle;
        } else {
            weight -= better_half;
            first = middle;
        }
    }
    if (std::cmp_less(last - candidates.begin(), min_count)) return keep_best(candidates, min_count);
    candidates.erase(last, candidates.end());
}

// The best candidate may go, so the weights are scaled anew.
void keep_typical(Candidates& candidates, double share, size_t min_count) {
    std::erase_if(candidates,
                  [](const Candidate& candidate) { return candidate.weight < negligible_weight; });
    const double total = total_weight(candidates);
    // Surprise falls in step with the logit, so the mean logit stands for the entropy.
    double mean = 0;
    for (const Candidate& candidate : candidates) mean += candidate.logit * (candidate.weight / total);
    std::ranges::sort(candidates, {}, [&](const Candidate& candidate) {
        return std::pair(std::abs(candidate.logit - mean), candidate.token);
    });
    size_t count = 0;
    for (double kept = 0; count < candidates.size() && (kept <= share * total || count < min_count); ++count)
        kept += candidates[count].weight;
    candidates.resize(count);
    const float heaviest = std::ranges::min(candidates, is_better).weight;
    for (Candidate& candidate : candidates) candidate.weight /= heaviest;
}

void exclude_top_choices(Candidates& candidates, double threshold, size_t min_count) {
    const double min = threshold * total_weight(candidates);
    Candidate last = std::ranges::min(candidates, is_better);
    for (const Candidate& candidate : candidates) {
        if (candidate.weight >= min && is_better(last, candidate)) last = candidate;
    }
    const auto goes = [&](const Candidate& candidate) { return is_better(candidate, last); };
    if (candidates.size() - std::ranges::count_if(candidates, goes) >= min_count)
        std::erase_if(candidates, goes);
}

}  // namespace taruca
