#pragma once

#include <arm_neon.h>

// Included by vectors.h, for 64-bit Arm with and without the dot product extension.
namespace taruca::cpu::TARUCA_ISA {

constexpr int vector_registers = 32;
constexpr bool narrow_sums = false;
constexpr bool signed_weights = true;

// Volatile, so that g++ does not hoist a whole group's loads above it and then run out of registers.
TARUCA_INLINE void pin(Words& sums) {
    asm volatile("" : "+w"(sums));
}

TARUCA_INLINE Floats multiply_add(Floats left, Floats right, Floats addend) {
    return as<Floats>(vfmaq_f32(as<float32x4_t>(addend), as<float32x4_t>(left), as<float32x4_t>(right)));
}

#if defined(TARUCA_ISA_neon)
// With the intrinsic, g++ 12 keeps copying the sums from one register to another.
TARUCA_INLINE Words dot(Words sums, Words weights, Words inputs) {
    asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(weights), "w"(inputs));
    return sums;
}
#else
// No input is -128, so a pair of products fits 16 bits.
TARUCA_INLINE Words dot(Words sums, Words weights, Words inputs) {
    const auto left = as<int8x16_t>(weights);
    const auto right = as<int8x16_t>(inputs);
    const int16x8_t pairs =
        vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)), vmull_high_s8(left, right));
    return as<Words>(vpadalq_s16(as<int32x4_t>(sums), pairs));
}
#endif

TARUCA_INLINE Words dot_halves(Words left, Words right) {
    const auto left_halves = as<int16x8_t>(left);
    const auto right_halves = as<int16x8_t>(right);
    return as<Words>(vpaddq_s32(vmull_s16(vget_low_s16(left_halves), vget_low_s16(right_halves)),
                                vmull_high_s16(left_halves, right_halves)));
}

TARUCA_INLINE Words add_dot_halves(Words sums, Words left, Words right) {
    return sums + dot_halves(left, right);
}

TARUCA_INLINE Words shuffle_bytes(Words source, Words indices) {
    return as<Words>(vqtbl1q_u8(as<uint8x16_t>(source), as<uint8x16_t>(indices)));
}

TARUCA_INLINE Words load_bytes(const void* source) {
    return as<Words>(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load<uint32_t>(source))))));
}

TARUCA_INLINE Words load_shorts(const void* source) {
    return as<Words>(vmovl_u16(load<uint16x4_t>(source)));
}

TARUCA_INLINE void store_low_bytes(void* destination, Words words) {
    store(destination, shuffle_bytes(words, Words{} + 0x0C080400)[0]);
}

TARUCA_INLINE void store_low_shorts(void* destination, Words words) {
    store(destination, vmovn_u32(as<uint32x4_t>(words)));
}

TARUCA_INLINE Floats load_halves(const void* source) {
    return as<Floats>(vcvt_f32_f16(load<float16x4_t>(source)));
}

TARUCA_INLINE void store_halves(uint16_t* destination, Floats values) {
    store(destination, vcvt_f16_f32(as<float32x4_t>(values)));
}

}  // namespace taruca::cpu::TARUCA_ISA
