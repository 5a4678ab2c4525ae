#pragma once

#include "base/half.h"

// Included by vectors.h. Plain C++ for any processor, and the definition of each function.
namespace taruca::cpu::TARUCA_ISA {

constexpr int vector_registers = 16;
constexpr bool narrow_sums = false;     // whether dot() adds into two 16-bit halves, not one 32-bit sum
constexpr bool signed_weights = false;  // whether dot() reads its weights as signed

// Stops the compiler from regrouping a chain of sums, which would spill them from registers.
inline void pin(Words& /*sums*/) {}

// left * right + addend, rounded once.
inline Floats multiply_add(Floats left, Floats right, Floats addend) {
    for (int lane = 0; lane < lanes; ++lane)
        addend[lane] = __builtin_fmaf(left[lane], right[lane], addend[lane]);
    return addend;
}

// Adds to each lane the four products of its bytes. Inputs are signed. With narrow sums, a weight may
// not exceed 127.
inline Words dot(Words sums, Words weights, Words inputs) {
    const auto weight_bytes = as<Bytes>(weights);
    const auto input_bytes = as<SignedBytes>(inputs);
    for (int byte = 0; byte < vector_bytes; ++byte) sums[byte / 4] += weight_bytes[byte] * input_bytes[byte];
    return sums;
}

// In each lane, the sum of the two products of its signed 16-bit halves.
inline Words dot_halves(Words left, Words right) {
    const auto low = [](Words words) { return as<Words>(as<SignedWords>(words << 16) >> 16); };
    const auto high = [](Words words) { return as<Words>(as<SignedWords>(words) >> 16); };
    return low(left) * low(right) + high(left) * high(right);
}

inline Words add_dot_halves(Words sums, Words left, Words right) {
    return sums + dot_halves(left, right);
}

// Within each 16 bytes, byte i becomes source[indices[i]]. An index is below 16, or from 128 for zero.
inline Words shuffle_bytes(Words source, Words indices) {
    Bytes result;
    for (int byte = 0; byte < vector_bytes; ++byte) {
        const int index = as<Bytes>(indices)[byte];
        result[byte] = index < 16 ? as<Bytes>(source)[byte / 16 * 16 + index] : 0;
    }
    return as<Words>(result);
}

// One unsigned byte for each lane.
inline Words load_bytes(const void* source) {
    using Narrow [[gnu::vector_size(lanes)]] = uint8_t;
    return __builtin_convertvector(load<Narrow>(source), Words);
}

// One unsigned 16-bit number for each lane.
inline Words load_shorts(const void* source) {
    using Narrow [[gnu::vector_size(2 * lanes)]] = uint16_t;
    return __builtin_convertvector(load<Narrow>(source), Words);
}

inline void store_low_bytes(void* destination, Words words) {
    for (int lane = 0; lane < lanes; ++lane) static_cast<uint8_t*>(destination)[lane] = words[lane];
}

inline void store_low_shorts(void* destination, Words words) {
    for (int lane = 0; lane < lanes; ++lane) static_cast<uint16_t*>(destination)[lane] = words[lane];
}

inline Floats load_halves(const void* source) {
    const Words halves = load_shorts(source);
    Floats values;
    for (int lane = 0; lane < lanes; ++lane) values[lane] = half_to_float(halves[lane]);
    return values;
}

inline void store_halves(uint16_t* destination, Floats values) {
    for (int lane = 0; lane < lanes; ++lane) destination[lane] = float_to_half(values[lane]);
}

}  // namespace taruca::cpu::TARUCA_ISA
