#pragma once

#include <array>
#include <cstdint>

// The tables of codebooks.h in 16 bits an entry, for processors that look those up in registers. Even codes
// are in the low byte and odd ones in the high byte, from the lowest bits up, in 2 bits each or in 4.
namespace taruca::short_codebooks {

alignas(64) extern const std::array<uint16_t, 256> iq2_xxs;
alignas(64) extern const std::array<uint16_t, 512> iq2_xs;
alignas(64) extern const std::array<uint16_t, 1024> iq2_s;
alignas(64) extern const std::array<uint16_t, 256> iq3_xxs;
alignas(64) extern const std::array<uint16_t, 512> iq3_s;

}  // namespace taruca::short_codebooks
