#pragma once

#include <immintrin.h>

// Included by vectors.h, for AVX2 with and without AVX-VNNI.
namespace taruca::cpu::TARUCA_ISA {

constexpr int vector_registers = 16;
constexpr bool signed_weights = false;

TARUCA_INLINE void pin(Words& sums) {
    asm("" : "+x"(sums));
}

TARUCA_INLINE Floats multiply_add(Floats left, Floats right, Floats addend) {
    return _mm256_fmadd_ps(left, right, addend);
}

TARUCA_INLINE Words dot_halves(Words left, Words right) {
    return as<Words>(_mm256_madd_epi16(as<__m256i>(left), as<__m256i>(right)));
}

#if defined(TARUCA_ISA_avxvnni)
constexpr bool narrow_sums = false;

// With the intrinsic, g++ 12 keeps copying the sums from one register to another.
TARUCA_INLINE Words dot(Words sums, Words weights, Words inputs) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(inputs));
    return sums;
}

TARUCA_INLINE Words add_dot_halves(Words sums, Words left, Words right) {
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(left), "x"(right));
    return sums;
}
#else
constexpr bool narrow_sums = true;

TARUCA_INLINE Words dot(Words sums, Words weights, Words inputs) {
    const __m256i pairs = _mm256_maddubs_epi16(as<__m256i>(weights), as<__m256i>(inputs));
    return as<Words>(as<Shorts>(sums) + as<Shorts>(pairs));
}

TARUCA_INLINE Words add_dot_halves(Words sums, Words left, Words right) {
    return sums + dot_halves(left, right);
}
#endif

TARUCA_INLINE Words shuffle_bytes(Words source, Words indices) {
    return as<Words>(_mm256_shuffle_epi8(as<__m256i>(source), as<__m256i>(indices)));
}

TARUCA_INLINE Words load_bytes(const void* source) {
    return as<Words>(_mm256_cvtepu8_epi32(_mm_loadu_si64(source)));
}

TARUCA_INLINE Words load_shorts(const void* source) {
    return as<Words>(_mm256_cvtepu16_epi32(load<__m128i>(source)));
}

TARUCA_INLINE void store_low_bytes(void* destination, Words words) {
    const auto gathered = as<__m256i>(shuffle_bytes(words, Words{} + 0x0C080400));
    _mm_storeu_si64(destination, _mm_unpacklo_epi32(_mm256_castsi256_si128(gathered),
                                                    _mm256_extracti128_si256(gathered, 1)));
}

TARUCA_INLINE void store_low_shorts(void* destination, Words words) {
    const auto low = as<__m256i>(words & 0xFFFF);
    store(destination, _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

TARUCA_INLINE Floats load_halves(const void* source) {
    return _mm256_cvtph_ps(load<__m128i>(source));
}

TARUCA_INLINE void store_halves(uint16_t* destination, Floats values) {
    store(destination, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

}  // namespace taruca::cpu::TARUCA_ISA
