#pragma once

#include "backends/cpu/kernels/arithmetic.h"
#include "tensor/short_codebooks.h"

// AVX-512 looks up 32 entries of a codebook at once, in 64 entries of the table for each instruction.
namespace taruca::cpu::TARUCA_ISA {

struct ShortCodebook {
    const uint16_t* entries = nullptr;
    int index_bits = 0;
};

// IQ1's table is so long that plain loads are quicker.
constexpr ShortCodebook short_codebook_of([[maybe_unused]] TensorType type) {
#if defined(TARUCA_ISA_avx512)
    if (type == TensorType::iq2_xxs) return {short_codebooks::iq2_xxs.data(), 8};
    if (type == TensorType::iq2_xs) return {short_codebooks::iq2_xs.data(), 9};
    if (type == TensorType::iq2_s) return {short_codebooks::iq2_s.data(), 10};
    if (type == TensorType::iq3_xxs) return {short_codebooks::iq3_xxs.data(), 8};
    if (type == TensorType::iq3_s) return {short_codebooks::iq3_s.data(), 9};
#endif
    return {};
}

// Each half of a lane gets its entry. The low bytes of those halves of `low` and `high` make the index.
template <int index_bits>
TARUCA_INLINE Words look_up_shorts(const uint16_t* table, Words low, Words high);

#if defined(TARUCA_ISA_avx512)
template <int index_bits>
TARUCA_INLINE Words look_up_shorts(const uint16_t* table, Words low, Words high) {
    constexpr int bit = index_bits - 1;
    const auto bits = as<__m512i>(bit < 8 ? low : high);
    const __m512i chosen = _mm512_set1_epi16(1 << bit % 8);
    const __mmask32 is_later = _mm512_test_epi16_mask(bits, chosen);
    if constexpr (index_bits > 7) {
        return as<Words>(
            _mm512_mask_blend_epi16(is_later, as<__m512i>(look_up_shorts<bit>(table, low, high)),
                                    as<__m512i>(look_up_shorts<bit>(table + (1 << bit), low, high))));
    } else {
        // An index stays where its mask is clear.
        const __m512i half_done = _mm512_mask2_permutex2var_epi16(
            load<__m512i>(table), bits, _mm512_testn_epi16_mask(bits, chosen), load<__m512i>(table + 32));
        return as<Words>(_mm512_mask2_permutex2var_epi16(load<__m512i>(table + 64), half_done, is_later,
                                                         load<__m512i>(table + 96)));
    }
}
#endif

}  // namespace taruca::cpu::TARUCA_ISA
