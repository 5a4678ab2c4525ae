#pragma once

#include <bit>
#include <span>

#include "backends/gpu/arguments.h"
#include "base/units.h"
#include "tensor/scheme.h"
#include "tensor/tensor.h"

// One layout for every type of weights.
//
// A matrix is a list of strips of 8 outputs, and each layer of a stack starts a new strip. All but short
// strips are padded to whole cache lines. A row is cut into groups that unpack into eight words: 32 signed
// bytes, or 8 floats. A cell is one output's group.
//
// A strip holds each part of a Scheme's formula as a plane of [groups][8 outputs] cells, so neighbouring
// threads read neighbouring words. Cells of 32 bytes are two pieces: [groups][2][8 outputs][16 bytes].
// In a plane of b-bit codes, value 4w + j is in byte j of word w % b, from bit b * (w / b) on. A shift and a
// mask thus give the four bytes of word w.
//
// A row of f16 or bf16 is divided by a power of two and held as f16, and a strip ends with its eight scales,
// as floats. That keeps every weight exact down to 2^-28 of its row's largest, even if a driver takes
// subnormals for zero. Tensor cores want inputs of the weights' type, and bf16's 8 bits would be too few for
// those.
namespace taruca::gpu {

// The bits of each plane's cells. A plane that a type lacks has 0.
struct Planes {
    int codes;         // the low 1, 2, 4 or 8 bits of each, or the floats
    int high_codes;    // 1 or 2 more
    int indices;       // into a codebook: a byte of each
    int high_indices;  // the rest of each, one after another
    int sub_scales;    // for each sub-block, its scale and then any offset, in 4 or 8 bits each
    int scales;        // the scale and then any offset; one cell serves a whole block, or holds two blocks'
};

// The other types are left to the CPU.
constexpr bool has_layout(TensorType type) {
    if (!is_quantized(type)) return true;
    const Scheme scheme = scheme_of(type);
    if (scheme.has_zero_points) return scheme.code_bits % 4 == 0;
    return (scheme.block_values <= 32 || scheme.block_values == 256) && scheme.shift == 0 && !scheme.paired &&
           !scheme.codebook.trellis;
}

constexpr int group_values(TensorType type) {
    return is_quantized(type) ? 32 : 8;
}

constexpr Planes planes_of(TensorType type) {
    if (!is_quantized(type)) return {.codes = 8 * group_values(type) * type_info(type).block_bytes};
    const Scheme scheme = scheme_of(type);
    const auto low_bits = static_cast<int>(std::bit_floor(static_cast<unsigned>(scheme.code_bits)));
    const int entries = scheme.has_codebook() ? 32 / scheme.codebook.entry_values : 0;
    const int fields = scheme.has_offset ? 2 : 1;
    const auto field_bits = static_cast<int>(round_up(scheme.sub_scale_bits, 4));
    const int scale_bits = scheme.scale_format == ScaleFormat::half ? 16 : 8;
    return {.codes = 32 * low_bits,
            .high_codes = 32 * (scheme.code_bits - low_bits),
            .indices = 8 * entries,
            .high_indices = entries * (scheme.codebook.index_bits - 8),
            .sub_scales = 32 / scheme.sub_block_values * fields * field_bits,
            .scales = std::max(32 / scheme.block_values, 1) * fields * scale_bits};
}

// Without its addresses.
Matrix outline_of(TensorType type, int64_t inputs, int64_t outputs);
Matrix outline_of(const Tensor& tensor);

int64_t strip_count(const Tensor& tensor);
uint64_t packed_bytes(const Tensor& tensor);

// Fills `bytes`, a whole number of strips, from `first_strip` on. It only writes them, and in order.
void pack_strips(const Tensor& tensor, int64_t first_strip, std::span<std::byte> bytes);

}  // namespace taruca::gpu
