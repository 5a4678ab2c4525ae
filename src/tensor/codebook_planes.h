#pragma once

#include <array>
#include <cstdint>

// The tables of codebooks.h for processors that look bytes up in registers: the first byte of every entry,
// and then every second one. An entry's codes fill those two from the lowest bits up, in 2 bits each or in 4.
namespace taruca::codebook_planes {

// A long table's second bytes come in order, so they seldom change, and are given more briefly: for each
// eight entries, the rank of the first one's byte; then for each eight, a bit for each entry that has the
// next rank; and then the byte of each of 128 ranks.
constexpr int min_ranked_bits = 10;

alignas(64) extern const std::array<uint8_t, 2 * 2048> iq1;  // without the shift
alignas(64) extern const std::array<uint8_t, 2 * 256> iq2_xxs;
alignas(64) extern const std::array<uint8_t, 2 * 512> iq2_xs;
alignas(64) extern const std::array<uint8_t, 2 * 1024> iq2_s;
alignas(64) extern const std::array<uint8_t, 2 * 256> iq3_xxs;
alignas(64) extern const std::array<uint8_t, 2 * 512> iq3_s;

}  // namespace taruca::codebook_planes
