#pragma once

#include <immintrin.h>

// Included by vectors.h, for AVX-512 with VNNI.
namespace taruca::cpu::TARUCA_ISA {

constexpr int vector_registers = 32;
constexpr bool narrow_sums = false;
constexpr bool signed_weights = false;

// The unmasked forms of some intrinsics draw false warnings from g++ 12. Both compile alike.
constexpr __mmask16 all_lanes = 0xFFFF;

TARUCA_INLINE void pin(Words& sums) {
    asm("" : "+v"(sums));
}

TARUCA_INLINE Floats multiply_add(Floats left, Floats right, Floats addend) {
    return _mm512_fmadd_ps(left, right, addend);
}

// With the intrinsic, g++ 12 copies the sums to another register and back around each instruction.
TARUCA_INLINE Words dot(Words sums, Words weights, Words inputs) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(inputs));
    return sums;
}

TARUCA_INLINE Words dot_halves(Words left, Words right) {
    return as<Words>(_mm512_madd_epi16(as<__m512i>(left), as<__m512i>(right)));
}

TARUCA_INLINE Words add_dot_halves(Words sums, Words left, Words right) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
    return sums;
}

TARUCA_INLINE Words shuffle_bytes(Words source, Words indices) {
    return as<Words>(_mm512_shuffle_epi8(as<__m512i>(source), as<__m512i>(indices)));
}

TARUCA_INLINE Words load_bytes(const void* source) {
    return as<Words>(_mm512_maskz_cvtepu8_epi32(all_lanes, load<__m128i>(source)));
}

TARUCA_INLINE Words load_shorts(const void* source) {
    return as<Words>(_mm512_maskz_cvtepu16_epi32(all_lanes, load<__m256i>(source)));
}

TARUCA_INLINE void store_low_bytes(void* destination, Words words) {
    store(destination, _mm512_maskz_cvtepi32_epi8(all_lanes, as<__m512i>(words)));
}

TARUCA_INLINE void store_low_shorts(void* destination, Words words) {
    store(destination, _mm512_maskz_cvtepi32_epi16(all_lanes, as<__m512i>(words)));
}

TARUCA_INLINE Floats load_halves(const void* source) {
    return _mm512_maskz_cvtph_ps(all_lanes, load<__m256i>(source));
}

TARUCA_INLINE void store_halves(uint16_t* destination, Floats values) {
    store(destination, _mm512_maskz_cvtps_ph(all_lanes, values, _MM_FROUND_TO_NEAREST_INT));
}

}  // namespace taruca::cpu::TARUCA_ISA
