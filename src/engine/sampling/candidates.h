#pragma once

#include <span>
#include <vector>

#include "base/token.h"

// The tokens that a draw may still take, in no order, and the filters that thin them out.
namespace taruca {

struct Candidate {
    Token token;
    float logit;
    float weight;  // its probability over the best candidate's
};

using Candidates = std::vector<Candidate>;

// All the tokens below this weight, in a vocabulary of a million, add up to less than float rounding.
constexpr float negligible_weight = 0x1p-44F;

inline constexpr auto is_better = [](const Candidate& left, const Candidate& right) {
    return left.logit != right.logit ? left.logit > right.logit : left.token < right.token;
};

double total_weight(std::span<const Candidate> candidates);

// If any goes, the worst of those that stay is last.
void keep_best(Candidates& candidates, size_t count);

// These go by the weights, and leave at least `min_count`.
void keep_weight(Candidates& candidates, double weight,
                 size_t min_count = 0);  // the fewest best that reach it
void keep_typical(Candidates& candidates, double share, size_t min_count = 0);
void exclude_top_choices(Candidates& candidates, double threshold, size_t min_count = 0);

}  // namespace taruca
