#pragma once

#include <cmath>
#include <cstdint>

#include "base/token.h"

// A draw is a race: each candidate arrives after an exponential time with its weight as the rate, and so
// comes first in proportion to that weight. The random numbers depend only on the seed, the position and the
// token.
namespace taruca {

// Output number `index` of the SplitMix64 generator.
inline uint64_t random_bits(uint64_t seed, uint64_t index) {
    uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
}

// Of the draw that follows so many tokens.
inline uint64_t race_key(uint64_t seed, uint64_t length) {
    return random_bits(random_bits(seed, 0), length);
}

inline double random_fraction(uint64_t key, uint64_t index) {
    return static_cast<double>(random_bits(key, index) >> 11) * 0x1p-53;
}

// At a weight of 1.
inline double arrival_time(uint64_t key, Token token) {
    return -std::log1p(-random_fraction(key, token));
}

}  // namespace taruca
