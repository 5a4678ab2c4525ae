#pragma once

#include <bit>
#include <cstdint>

// IEEE binary16 and bfloat16, as their bits. Narrowing rounds to nearest, ties to even.
namespace taruca {

constexpr float largest_half = 65504.0F;

constexpr float half_to_float(uint16_t half) {
    const uint32_t sign = (half & 0x8000U) << 16;
    const uint32_t exponent = (half >> 10) & 0x1FU;
    const uint32_t fraction = half & 0x3FFU;
    if (exponent == 0) {
        return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(fraction) * 0x1p-24F));
    }
    return std::bit_cast<float>(sign | (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
}

constexpr uint16_t float_to_half(float value) {
    const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000U;
    const uint32_t magnitude = std::bit_cast<uint32_t>(value) & 0x7FFFFFFFU;
    if (magnitude > 0x7F800000U) return sign | 0x7E00U;
    if (magnitude >= std::bit_cast<uint32_t>(65520.0F)) return sign | 0x7C00U;
    if (magnitude < std::bit_cast<uint32_t>(0x1p-14F)) {
        // Floats next to 0.5 are 2^-24 apart, as subnormal halves are, so the sum does the rounding.
        return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7FFU);
    }
    const uint32_t rounded = magnitude + 0xFFFU + ((magnitude >> 13) & 1U);
    return sign | ((rounded >> 13) - (112U << 10));
}

constexpr float bfloat_to_float(uint16_t bfloat) {
    return std::bit_cast<float>(static_cast<uint32_t>(bfloat) << 16);
}

constexpr uint16_t float_to_bfloat(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return (bits >> 16) | 0x40U;
    return (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16;
}

}  // namespace taruca
