#pragma once

#include "backends/cpu/kernels.h"
#include "backends/cpu/kernels/vectors.h"
#include "backends/cpu/packing.h"

// How this instruction set multiplies a type's levels with 8-bit inputs. The integers that come out
// are exact, so they are the same on every instruction set.
//
// The summed axis is divided like this; the sizes are q4_k's and q4_0's on AVX2:
//
//     chunk      256  256   is unpacked at once
//     block      256   32   shares a float scale
//     group       32   32   is one turn of a kernel's loop
//     sub-block   32   32   shares an integer scale
//     run         32   32   adds up before it is scaled
//     step         4    4   is one dot()
namespace taruca::cpu::TARUCA_ISA {

constexpr int tile_columns = tile_vectors * lanes;
constexpr int chunk_steps = chunk_values / step_values;
constexpr int largest_input = 127;

// Types with the same Arithmetic share their prepared rows and the matmul of many rows.
struct Arithmetic {
    int block_values;
    int sub_block_values;
    bool has_sub_scales;
    bool has_offset;

    // dot() wants unsigned weights, so it gets level + bias, and a sum starts from -bias times its inputs.
    int bias;
    // How many steps add up before their sum is scaled. Narrow sums may wrap on the way, but must end in
    // range.
    int run_steps;
    // Narrow sums cannot take whole bytes. A step's even and odd bytes are then two planes of 16-bit numbers,
    // which keeps the multipliers less busy than moving each weight's sign onto its input does.
    int planes;

    constexpr bool narrow() const { return narrow_sums && planes == 1; }
    constexpr int blocks_in_chunk() const { return chunk_values / block_values; }
    constexpr int sub_blocks_in_chunk() const { return chunk_values / sub_block_values; }
    constexpr int run_values() const { return run_steps * step_values; }
    // Kernels unroll over one group, which lies within one block.
    constexpr int group_values() const { return smaller(block_values, 32); }
    constexpr int group_steps() const { return group_values() / step_values; }
};

constexpr Arithmetic arithmetic_of(const Scheme& scheme) {
    int highest = scheme.codebook.trellis ? trellis::zero : 0;
    int lowest = -highest;
    for (int code = 0; !scheme.codebook.trellis && code < scheme.code_count(); ++code) {
        lowest = smaller(lowest, scheme.level(code));
        highest = larger(highest, scheme.level(code) + scheme.shift);
    }
    const bool whole_bytes = highest - lowest > 127;
    Arithmetic arithmetic{.block_values = scheme.block_values,
                          .sub_block_values = scheme.sub_block_values,
                          .has_sub_scales = scheme.has_sub_scales(),
                          .has_offset = scheme.has_offset,
                          .bias = whole_bytes ? 128 : -lowest,
                          .run_steps = smaller(scheme.sub_block_values, 32) / step_values,
                          .planes = whole_bytes && narrow_sums ? 2 : 1};
    // A table can hold any bias, and with the same one more types share their kernels.
    if (!narrow_sums && scheme.levels != nullptr) arithmetic.bias = 128;
    if (signed_weights && (whole_bytes || scheme.levels != nullptr)) arithmetic.bias = 0;
    if (narrow_sums && !whole_bytes) {
        // Each half of a narrow sum gets two products a step.
        const int largest_step = 2 * larger(highest, -lowest) * largest_input;
        while (arithmetic.run_steps * largest_step > INT16_MAX) arithmetic.run_steps /= 2;
    }
    return arithmetic;
}

// One step of one plane.
template <Arithmetic arithmetic>
TARUCA_INLINE Words add_step(Words sums, Words weights, Words inputs) {
    return arithmetic.planes == 2 ? add_dot_halves(sums, weights, inputs) : dot(sums, weights, inputs);
}

// A small signed number in the form that scale_sums() takes.
template <bool narrow>
TARUCA_INLINE Words as_factor(int value) {
    return broadcast_word(narrow ? 0x00010001U * static_cast<uint16_t>(value) : value);
}

// Sums of steps, times a factor, as 32-bit integers.
template <bool narrow>
TARUCA_INLINE Words scale_sums(Words sums, Words factor) {
    return narrow ? dot_halves(sums, factor) : sums * factor;
}

// For factors and for sums of steps: value * multiplier + addend.
template <bool narrow>
TARUCA_INLINE Words affine(Words values, int multiplier, int addend) {
    if (!narrow) return values * static_cast<uint32_t>(multiplier) + static_cast<uint32_t>(addend);
    return as<Words>(as<Shorts>(values) * static_cast<uint16_t>(multiplier) + static_cast<uint16_t>(addend));
}

}  // namespace taruca::cpu::TARUCA_ISA
