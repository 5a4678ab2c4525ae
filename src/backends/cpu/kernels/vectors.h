#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

// The thin vector layer that all kernels are written over. The compiler's vector extensions give
// arithmetic, shifts and comparisons. An instruction set's header adds the rest; vectors_scalar.h
// says what each function must do.
//
// Everything in this folder lives in a namespace named after the instruction set, and calls no inline
// function from outside it at run time: the linker keeps one copy of such a function for the whole
// program, and might choose the one that needs AVX-512.

// Forced inlining and unrolling take long to compile, and gain little for scalar code or under sanitizers.
#if defined(TARUCA_ISA_scalar) || defined(TARUCA_SANITIZED)
#define TARUCA_INLINE inline
#define TARUCA_INLINE_LAMBDA
#define TARUCA_UNROLL
#else
#define TARUCA_INLINE [[gnu::always_inline]] inline
#define TARUCA_INLINE_LAMBDA __attribute__((always_inline))
// Loops over a register tile must unroll fully, or its sums end up in memory.
#define TARUCA_UNROLL _Pragma("GCC unroll 32")
#endif

namespace taruca::cpu::TARUCA_ISA {

constexpr int vector_bytes = TARUCA_VECTOR_BYTES;
constexpr int lanes = vector_bytes / 4;

using Floats [[gnu::vector_size(vector_bytes)]] = float;
using Words [[gnu::vector_size(vector_bytes)]] = uint32_t;  // all integer data; sums wrap
using SignedWords [[gnu::vector_size(vector_bytes)]] = int32_t;
using Shorts [[gnu::vector_size(vector_bytes)]] = uint16_t;
using SignedShorts [[gnu::vector_size(vector_bytes)]] = int16_t;
using Bytes [[gnu::vector_size(vector_bytes)]] = uint8_t;
using SignedBytes [[gnu::vector_size(vector_bytes)]] = int8_t;

using LaneSequence = std::make_index_sequence<lanes>;

template <class To, class From>
TARUCA_INLINE To as(From value) {
    return __builtin_bit_cast(To, value);
}

template <class Type>
TARUCA_INLINE Type load(const void* source) {
    Type value;
    __builtin_memcpy(&value, source, sizeof value);
    return value;
}

template <class Type>
TARUCA_INLINE void store(void* destination, Type value) {
    __builtin_memcpy(destination, &value, sizeof value);
}

}  // namespace taruca::cpu::TARUCA_ISA

#if defined(TARUCA_ISA_scalar)
#include "backends/cpu/kernels/vectors_scalar.h"
#elif defined(TARUCA_ISA_neon) || defined(TARUCA_ISA_armv8)
#include "backends/cpu/kernels/vectors_neon.h"
#elif defined(TARUCA_ISA_avx512)
#include "backends/cpu/kernels/vectors_avx512.h"
#else
#include "backends/cpu/kernels/vectors_avx2.h"
#endif

namespace taruca::cpu::TARUCA_ISA {

constexpr float infinity = __builtin_inff();
constexpr int cache_line_bytes = 64;

template <class Type>
TARUCA_INLINE constexpr Type smaller(Type left, Type right) {
    return left < right ? left : right;
}

template <class Type>
TARUCA_INLINE constexpr Type larger(Type left, Type right) {
    return left > right ? left : right;
}

TARUCA_INLINE Words broadcast_word(uint32_t value) {
    return Words{} + value;
}

TARUCA_INLINE Floats broadcast(float value) {
    return value - Floats{};  // adding would lose the sign of -0, so it would not compile away
}

TARUCA_INLINE constexpr uint32_t in_each_byte(int value) {
    return 0x01010101U * value;
}

TARUCA_INLINE Words lane_numbers() {
    Words numbers{};
    TARUCA_UNROLL for (int lane = 0; lane < lanes; ++lane) numbers[lane] = lane;
    return numbers;
}

TARUCA_INLINE Floats to_floats(Words integers) {
    return __builtin_convertvector(as<SignedWords>(integers), Floats);
}

// The first `count` lanes, which may be all or none; the others are `filler`.
TARUCA_INLINE Floats load_some(const float* source, int count, float filler = 0) {
    if (count >= lanes) return load<Floats>(source);
    Floats values = broadcast(filler);
    for (int lane = 0; lane < count; ++lane) values[lane] = source[lane];
    return values;
}

TARUCA_INLINE void store_some(float* destination, int count, Floats values) {
    if (count >= lanes) return store(destination, values);
    for (int lane = 0; lane < count; ++lane) destination[lane] = values[lane];
}

// Lane i takes lane i ^ distance.
template <int distance, class Vector, size_t... lane>
TARUCA_INLINE Vector swap_lanes(Vector values, std::index_sequence<lane...>) {
    return __builtin_shufflevector(values, values, (lane ^ distance)...);
}

// Lanes alternate between the two, taken from the start of their first or second `half`.
template <int half, size_t... lane>
TARUCA_INLINE Floats interleave(Floats even, Floats odd, std::index_sequence<lane...>) {
    return __builtin_shufflevector(even, odd, (lane % 2 * lanes + half * lanes / 2 + lane / 2)...);
}

TARUCA_INLINE void transpose(Floats (&square)[lanes]) {
    TARUCA_UNROLL for (int round = 1; round < lanes; round *= 2) {
        Floats next[lanes];
        TARUCA_UNROLL for (int row = 0; row < lanes / 2; ++row) {
            next[2 * row] = interleave<0>(square[row], square[row + lanes / 2], LaneSequence());
            next[2 * row + 1] = interleave<1>(square[row], square[row + lanes / 2], LaneSequence());
        }
        TARUCA_UNROLL for (int row = 0; row < lanes; ++row) square[row] = next[row];
    }
}

// Lane i gets table[indices[2 * i]]. Zen 3's gather instruction takes three times as long.
template <size_t... lane>
TARUCA_INLINE Words gather(const uint32_t* table, const uint16_t* indices, std::index_sequence<lane...>) {
    return Words{table[indices[2 * lane]]...};
}

// Combines all lanes as a tree, the farthest apart first.
template <int distance = lanes / 2, class Vector, class Combine>
TARUCA_INLINE auto reduce(Vector values, Combine combine) {
    if constexpr (distance == 0) {
        return values[0];
    } else {
        const Vector swapped = swap_lanes<distance>(values, LaneSequence());
        return reduce<distance / 2>(combine(values, swapped), combine);
    }
}

template <class Vector>
TARUCA_INLINE auto largest_lane(Vector values) {
    return reduce(values, [](Vector left, Vector right) { return larger(left, right); });
}

// Sixteen running sums, whatever the vector width, so that a long sum has one order everywhere.
struct SixteenSums {
    static constexpr int values = 16;
    static constexpr int vectors = values / lanes;
    Floats parts[vectors] = {};

    TARUCA_INLINE float total() {
        TARUCA_UNROLL for (int distance = vectors / 2; distance > 0; distance /= 2) {
            TARUCA_UNROLL for (int part = 0; part < distance; ++part) parts[part] += parts[part + distance];
        }
        return reduce(parts[0], [](Floats left, Floats right) { return left + right; });
    }
};

// Adding this rounds a small float to an integer, which the sum's low bits then hold.
constexpr float rounding_constant = 0x1.8p23F;

// e^x for x <= 88, to within 3 parts in 10^7. It is exactly 0 below -87 and exactly 1 at 0.
TARUCA_INLINE Floats exponential(Floats x) {
    // x = n ln 2 + r, with ln 2 in two parts so that r is exact enough.
    const Floats shifted = multiply_add(x, broadcast(1.44269504F), broadcast(rounding_constant));
    const Floats n = shifted - rounding_constant;
    const Floats r =
        multiply_add(n, broadcast(-1.42860682e-6F), multiply_add(n, broadcast(-0.693145752F), x));
    Floats series = broadcast(1.0F / 720);
    series = multiply_add(series, r, broadcast(1.0F / 120));
    series = multiply_add(series, r, broadcast(1.0F / 24));
    series = multiply_add(series, r, broadcast(1.0F / 6));
    series = multiply_add(series, r, broadcast(0.5F));
    series = multiply_add(series, r, broadcast(1));
    series = multiply_add(series, r, broadcast(1));
    const auto power_of_two = as<Floats>((as<Words>(shifted) + 127) << 23);
    return x < -87.0F ? Floats{} : series * power_of_two;
}

// Calls `action.template operator()<count>()`, for a count from 1 to `max`.
template <int max, class Action>
TARUCA_INLINE void with_count(int count, const Action& action) {
    if constexpr (max > 1) {
        if (count < max) return with_count<max - 1>(count, action);
    }
    action.template operator()<max>();
}

// Cuts `total` rows into nearly equal runs of at max `max`: action.template operator()<rows>(first).
template <int max, class Action>
TARUCA_INLINE void for_each_run(int total, const Action& action) {
    for (int first = 0; first < total;) {
        const int left = total - first;
        const int rows = left <= max ? left : smaller((left + 1) / 2, max);
        with_count<max>(rows,
                        [&]<int known>() TARUCA_INLINE_LAMBDA { action.template operator()<known>(first); });
        first += rows;
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
