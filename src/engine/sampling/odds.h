#pragma once

#include <algorithm>
#include <array>

#include "base/token.h"

namespace taruca {

// The likeliest tokens of a draw, or of several on average. Unused places have no share.
struct Odds {
    static constexpr int size = 7;

    std::array<Token, size> tokens{};
    std::array<float, size> shares{};

    // A new token takes the place of the least likely, if it is likelier.
    void add(Token token, float share) {
        if (const auto known = std::ranges::find(tokens, token); known != tokens.end()) {
            shares[known - tokens.begin()] += share;
        } else if (const auto least = std::ranges::min_element(shares); share > *least) {
            *least = share;
            tokens[least - shares.begin()] = token;
        }
    }
};

}  // namespace taruca
