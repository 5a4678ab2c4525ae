#pragma once

#include <array>
#include <cstdint>

#include "tensor/codebooks.h"
#include "tensor/tensor_type.h"

// Every quantized type is one formula with different sizes:
//
//     value = unit * scale * sub_scale * level(code) + offset * sub_offset
//
// A block of values shares the floats `scale` and `offset`, and a sub-block shares the small integers
// `sub_scale` and `sub_offset`, which are 1 in types without them. A Scheme gives the sizes, and
// blocks.h finds the parts in a file's bytes. Back ends need nothing else to support a type.
namespace taruca {

enum class ScaleFormat { half, e8m0, e4m3, single };

using Levels = std::array<int8_t, 16>;

// Codes that come from a table, four or eight at a time. The stored code of each value is then its
// sign, if the type has one, and becomes bit 3 of the whole code.
struct Codebook {
    const uint32_t* entries = nullptr;
    int entry_values = 0;
    int index_bits = 0;
    bool trellis = false;  // it has no table, and gives levels; with signs, their magnitudes
};

// A trellis's state starts at index + start, and is multiplied once for each value. The level is then the sum
// of its masked bytes, less the zero.
namespace trellis {
constexpr uint32_t start = 4096;
constexpr uint32_t multiplier = 0xCBAC1FED;
constexpr uint32_t mask = 0x3F3F3F3F;
constexpr int zero = 126;
}  // namespace trellis

// An offset whose exponent is all ones holds a zero point in its low byte: the code whose value is 0.
constexpr uint16_t zero_point_mark = 0x7C00;

struct Scheme {
    int block_values;
    int code_bits;
    int zero = 0;                    // level = code - zero, unless there are levels
    const Levels* levels = nullptr;  // one for each 16 codes
    Codebook codebook{};
    bool ternary = false;  // no code is above 2
    bool paired = false;   // a code serves two values, and the second one's levels follow the first one's

    int sub_block_values;    // no default: nvcc 13.0 cannot evaluate one that names another member
    int sub_scale_bits = 0;  // of the sub-offsets too
    int sub_scale_step = 1;  // sub_scale = step * stored bits + base
    int sub_scale_base = 0;
    const Levels* sub_scale_levels = nullptr;  // in place of those
    int shift = 0;  // each sub-block has a flag that adds this to its levels, or to a trellis's indices

    bool has_offset = false;
    bool has_zero_points = false;  // the offset is one of those, or else code 0's value over the unit
    ScaleFormat scale_format = ScaleFormat::half;
    float unit = 1;

    constexpr int sub_blocks() const { return block_values / sub_block_values; }
    constexpr bool has_sub_scales() const { return sub_scale_bits > 0; }
    constexpr bool has_codebook() const { return codebook.entry_values > 0; }
    constexpr int code_count() const {
        return levels != nullptr && code_bits < 4 ? 16 : 1 << (code_bits + (paired ? 1 : 0));
    }
    constexpr int level(int code) const {
        return levels != nullptr ? levels[code / 16][code % 16] : code - zero;
    }
};

inline constexpr Levels e2m1_levels{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};  // doubled
inline constexpr Levels iq4_levels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
inline constexpr Levels iq3_s_levels{1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};
inline constexpr Levels iq3_xxs_levels{4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62};
inline constexpr Levels iq2_levels{8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43};
inline constexpr Levels iq1_levels{-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7};  // eighths: -1, 0, 1, shifted
inline constexpr Levels q1_levels{-1, 1};
inline constexpr Levels iq2_k_levels{-31, -13, 1, 17};
inline constexpr Levels iq3_k_levels{-63, -40, -23, -10, 1, 13, 28, 47};
// clang-format off
inline constexpr std::array<Levels, 2> iq5_k_levels{{
    {-126, -114, -103, -92, -83, -74, -65, -57, -50, -43, -36, -30, -24, -18, -12, -6},
    {-1, 5, 11, 17, 23, 29, 36, 43, 51, 59, 68, 77, 87, 97, 109, 121}}};
inline constexpr std::array<Levels, 4> iq6_k_levels{{
    {-127, -121, -115, -109, -104, -98, -93, -88, -84, -79, -74, -70, -66, -62, -58, -54},
    {-51, -47, -44, -40, -37, -34, -31, -28, -25, -22, -19, -16, -13, -11, -8, -5},
    {-2, 0, 3, 6, 9, 12, 14, 17, 20, 23, 27, 30, 33, 36, 40, 44},
    {47, 51, 55, 59, 63, 68, 72, 77, 82, 87, 92, 98, 103, 109, 115, 121}}};
inline constexpr std::array<Levels, 4> iq2_kl_levels{{
    {-63, -63, -40, -40, -40, -40, -23, -23, -23, -23, -23, -10, -10, -10, -10, 1},
    {1, 1, 1, 1, 13, 13, 13, 13, 13, 28, 28, 28, 28, 28, 47, 47},
    {-23, 13, -63, -10, 13, 47, -40, -23, 1, 13, 28, -63, 1, 13, 47, -23},
    {-10, 1, 13, 28, -40, -23, -10, 1, 13, -63, -23, 1, 28, 47, -23, 13}}};
// clang-format on

constexpr Scheme k_scheme(int code_bits, int sub_block_values, int sub_scale_bits, bool has_offset) {
    // Without an offset, levels and sub-scales are both centred on zero.
    return {.block_values = 256,
            .code_bits = code_bits,
            .zero = has_offset ? 0 : 1 << (code_bits - 1),
            .sub_block_values = sub_block_values,
            .sub_scale_bits = sub_scale_bits,
            .sub_scale_base = has_offset ? 0 : -(1 << (sub_scale_bits - 1)),
            .has_offset = has_offset};
}

constexpr Scheme codebook_scheme(const Levels& levels, Codebook codebook, int sign_bits, int sub_block_values,
                                 float unit) {
    return {.block_values = 256,
            .code_bits = sign_bits,
            .levels = &levels,
            .codebook = codebook,
            .sub_block_values = sub_block_values,
            .sub_scale_bits = 4,
            .sub_scale_step = 2,
            .sub_scale_base = 1,
            .unit = unit};
}

// ik_llama.cpp's IQ2_K to IQ6_K, and with sub-blocks of 32 its KS types.
constexpr Scheme shifted_scheme(int code_bits, const Levels* levels, int shift, int sub_block_values,
                                int sub_scale_bits) {
    Scheme scheme = k_scheme(code_bits, sub_block_values, sub_scale_bits, false);
    scheme.zero = 0;
    scheme.levels = levels;
    scheme.shift = shift;
    return scheme;
}

constexpr Scheme with_odd_sub_scales(Scheme scheme, int step, ScaleFormat scale_format) {
    scheme.sub_scale_step = step;
    scheme.sub_scale_base = step * scheme.sub_scale_base + 1;
    scheme.scale_format = scale_format;
    return scheme;
}

// The unit is what ik_llama.cpp's matmuls multiply by, though its own dequantizing leaves that out.
constexpr Scheme trellis_scheme(int index_bits, int sign_bits, const Levels* sub_scale_levels, float unit) {
    return {.block_values = 256,
            .code_bits = sign_bits,
            .codebook = {.entry_values = 8, .index_bits = index_bits, .trellis = true},
            .sub_block_values = 32,
            .sub_scale_bits = 4,
            .sub_scale_levels = sub_scale_levels,
            .scale_format = ScaleFormat::single,
            .unit = unit};
}

// With this unit, a half holds every f16 number below 256, and every bf16 number from 2^-25 to there.
constexpr float folder_unit = 0x1p-8F;

constexpr Scheme folder_scheme(int code_bits, int block_values) {
    return {.block_values = block_values,
            .code_bits = code_bits,
            .zero = code_bits == 8 ? 128 : 0,  // a level must fit a signed byte
            .sub_block_values = block_values,
            .has_offset = true,
            .has_zero_points = true,
            .unit = folder_unit};
}

// `type` must be quantized.
constexpr Scheme scheme_of(TensorType type) {
    using enum TensorType;
    // clang-format off
    switch (type) {
        case q8_0: return {.block_values = 32, .code_bits = 8, .zero = 128, .sub_block_values = 32};
        case q4_0: return {.block_values = 32, .code_bits = 4, .zero = 8, .sub_block_values = 32};
        case q5_0: return {.block_values = 32, .code_bits = 5, .zero = 16, .sub_block_values = 32};
        case q4_1: return {.block_values = 32, .code_bits = 4, .sub_block_values = 32, .has_offset = true};
        case q5_1: return {.block_values = 32, .code_bits = 5, .sub_block_values = 32, .has_offset = true};
        case q2_k: return k_scheme(2, 16, 4, true);
        case q3_k: return k_scheme(3, 16, 6, false);
        case q4_k: return k_scheme(4, 32, 6, true);
        case q5_k: return k_scheme(5, 32, 6, true);
        case q6_k: return k_scheme(6, 16, 8, false);
        case iq1_s: return codebook_scheme(iq1_levels, {codebooks::iq1.data(), 8, 12}, 0, 32, 0.125F);
        case iq1_m: return codebook_scheme(iq1_levels, {codebooks::iq1.data(), 8, 12}, 0, 16, 0.125F);
        case iq2_xxs: return codebook_scheme(iq2_levels, {codebooks::iq2_xxs.data(), 8, 8}, 1, 32, 0.125F);
        case iq2_xs: return codebook_scheme(iq2_levels, {codebooks::iq2_xs.data(), 8, 9}, 1, 16, 0.125F);
        case iq2_s: return codebook_scheme(iq2_levels, {codebooks::iq2_s.data(), 8, 10}, 1, 16, 0.125F);
        case iq3_xxs: return codebook_scheme(iq3_xxs_levels, {codebooks::iq3_xxs.data(), 4, 8}, 1, 32, 0.25F);
        case iq3_s: return codebook_scheme(iq3_s_levels, {codebooks::iq3_s.data(), 4, 9}, 1, 32, 1);
        case iq4_nl: return {.block_values = 32, .code_bits = 4, .levels = &iq4_levels, .sub_block_values = 32};
        case iq4_xs: return {.block_values = 256, .code_bits = 4, .levels = &iq4_levels,
                             .sub_block_values = 32, .sub_scale_bits = 6, .sub_scale_base = -32};
        case tq1_0: return {.block_values = 256, .code_bits = 2, .zero = 1, .ternary = true,
                            .sub_block_values = 256};
        case tq2_0: return {.block_values = 256, .code_bits = 2, .zero = 1, .sub_block_values = 256};
        case mxfp4: return {.block_values = 32, .code_bits = 4, .levels = &e2m1_levels,
                            .sub_block_values = 32, .scale_format = ScaleFormat::e8m0, .unit = 0.5F};
        case nvfp4: return {.block_values = 16, .code_bits = 4, .levels = &e2m1_levels,
                            .sub_block_values = 16, .scale_format = ScaleFormat::e4m3, .unit = 0.5F};
        case q1_0: return {.block_values = 128, .code_bits = 1, .levels = &q1_levels, .sub_block_values = 128};
        case q2_0: return {.block_values = 64, .code_bits = 2, .zero = 1, .sub_block_values = 64};
        case pq2_0: return {.block_values = 128, .code_bits = 2, .zero = 1, .sub_block_values = 128};
        case ptq1_0: return {.block_values = 128, .code_bits = 2, .zero = 1, .ternary = true,
                             .sub_block_values = 128};
        case q6_0: return {.block_values = 32, .code_bits = 6, .zero = 32, .sub_block_values = 32};
        case iq2_k: return shifted_scheme(2, &iq2_k_levels, 5, 16, 4);
        case iq3_k: return with_odd_sub_scales(shifted_scheme(3, &iq3_k_levels, 4, 16, 5), 2, ScaleFormat::half);
        case iq4_k: return shifted_scheme(4, &iq4_levels, 4, 16, 6);
        case iq5_k: return shifted_scheme(5, iq5_k_levels.data(), 2, 16, 6);
        case iq6_k: return shifted_scheme(6, iq6_k_levels.data(), 1, 16, 8);
        case iq2_ks: return shifted_scheme(2, &iq2_k_levels, 5, 32, 5);
        case iq3_ks: return shifted_scheme(3, &iq3_k_levels, 4, 32, 5);
        case iq4_kss:
        case iq4_ks: return with_odd_sub_scales(shifted_scheme(4, &iq4_levels, 4, 32, 8), 1, ScaleFormat::single);
        case iq5_ks: return with_odd_sub_scales(shifted_scheme(5, iq5_k_levels.data(), 2, 32, 8), 1,
                                                ScaleFormat::single);
        case iq2_kl: return {.block_values = 256, .code_bits = 5, .levels = iq2_kl_levels.data(), .paired = true,
                             .sub_block_values = 32, .sub_scale_bits = 6, .sub_scale_base = -32};
        case iq1_kt: return trellis_scheme(13, 0, &iq4_levels, 1);
        case iq2_kt: return trellis_scheme(16, 0, &iq4_levels, 1.05F);
        case iq3_kt: return trellis_scheme(16, 1, nullptr, 1.01F);
        case iq4_kt: return {.block_values = 256, .code_bits = 0,
                             .codebook = {.entry_values = 4, .index_bits = 15, .trellis = true},
                             .sub_block_values = 32, .sub_scale_bits = 8, .sub_scale_base = -64,
                             .shift = 1 << 15, .scale_format = ScaleFormat::single};
        case sym4_32: return {.block_values = 32, .code_bits = 4, .zero = 8, .sub_block_values = 32,
                              .unit = folder_unit};
        case int2_64: return folder_scheme(2, 64);
        case int3_64: return folder_scheme(3, 64);
        case int4_32: return folder_scheme(4, 32);
        case int4_64: return folder_scheme(4, 64);
        case int4_128: return folder_scheme(4, 128);
        case int5_64: return folder_scheme(5, 64);
        case int6_64: return folder_scheme(6, 64);
        case int8_32: return folder_scheme(8, 32);
        case int8_64: return folder_scheme(8, 64);
        case int8_128: return folder_scheme(8, 128);
        default: __builtin_unreachable();
    }
    // clang-format on
}

}  // namespace taruca
