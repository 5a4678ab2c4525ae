#include "tensor/quantize.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <array>
#include <bit>
#include <cassert>
#include <cmath>
#include <cstring>

#include "base/half.h"
#include "tensor/blocks.h"

namespace taruca {
namespace {

float scale_of(const Scheme& scheme, uint32_t bits) {
    if (scheme.scale_format == ScaleFormat::single) return std::bit_cast<float>(bits) * scheme.unit;
    if (scheme.scale_format == ScaleFormat::e8m0)
        return std::ldexp(scheme.unit, static_cast<int>(bits) - 127);
    // Seven places up, E4M3's fields are a half's, but for the exponent's bias.
    if (scheme.scale_format == ScaleFormat::e4m3) return half_to_float(bits << 7) * 256 * scheme.unit;
    return half_to_float(bits) * scheme.unit;
}

float offset_of(const Scheme& scheme, uint16_t bits, float scale) {
    if (!scheme.has_zero_points) return scheme.has_offset ? half_to_float(bits) : 0;
    if ((bits & zero_point_mark) == zero_point_mark) return scale * (scheme.zero - (bits & 0xFF));
    return scale * scheme.zero + half_to_float(bits) * scheme.unit;
}

int trellis_level(const Scheme& scheme, const Block& block, int index, int shift) {
    uint32_t state = block.indices[index / scheme.codebook.entry_values] + trellis::start + shift;
    for (int place = 0; place <= index % scheme.codebook.entry_values; ++place) state *= trellis::multiplier;
    const int level = static_cast<int>((state & trellis::mask) * 0x01010101U >> 24) - trellis::zero;
    if (scheme.code_bits == 0) return level;
    return block.codes[index] != 0 ? -std::abs(level) : std::abs(level);
}

int code_of(const Scheme& scheme, const Block& block, int index) {
    if (scheme.paired) return block.codes[index / 2] | index % 2 << scheme.code_bits;
    if (!scheme.has_codebook()) return block.codes[index];
    const Codebook& codebook = scheme.codebook;
    const uint32_t entry = codebook.entries[block.indices[index / codebook.entry_values]];
    const int place = index % codebook.entry_values;
    const int sign = scheme.code_bits > 0 ? block.codes[index] : 0;
    return ((entry >> (place % 4 * 8 + place / 4 * 4)) & 0xF) | sign << 3;
}

void evaluate(const Scheme& scheme, const Block& block, float* values) {
    for (int sub_block = 0; sub_block < scheme.sub_blocks(); ++sub_block) {
        float scale = scale_of(scheme, block.scale);
        float offset = offset_of(scheme, block.offset, scale);
        if (scheme.sub_scale_levels != nullptr) {
            scale *= (*scheme.sub_scale_levels)[block.sub_scales[sub_block]];
        } else if (scheme.has_sub_scales()) {
            scale *= scheme.sub_scale_step * block.sub_scales[sub_block] + scheme.sub_scale_base;
            offset *= block.sub_offsets[sub_block];
        }
        const int first = sub_block * scheme.sub_block_values;
        const int shift = (block.offset >> sub_block & 1) * scheme.shift;
        for (int index = first; index < first + scheme.sub_block_values; ++index) {
            const int level = scheme.codebook.trellis ? trellis_level(scheme, block, index, shift)
                                                      : scheme.level(code_of(scheme, block, index)) + shift;
            values[index] = scale * level + offset;
        }
    }
}

// The compiler makes vectors only of loops whose length it knows.
template <float (*widen)(uint16_t), size_t run = 16>
void widen_all(const std::byte* bytes, std::span<float> values) {
    for (; values.size() >= run; values = values.subspan(run), bytes += 2 * run) {
        std::array<uint16_t, run> bits;
        std::memcpy(bits.data(), bytes, sizeof bits);
        for (size_t index = 0; index < run; ++index) values[index] = widen(bits[index]);
    }
    if constexpr (run > 1) widen_all<widen, 1>(bytes, values);
}

#ifdef __x86_64__
[[gnu::target("f16c")]] void widen_with_f16c(const std::byte* bytes, std::span<float> values) {
    for (; values.size() >= 8; values = values.subspan(8), bytes += 16)
        _mm256_storeu_ps(values.data(),
                         _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes))));
    widen_all<half_to_float, 1>(bytes, values);
}
#endif

void widen_halves(const std::byte* bytes, std::span<float> values) {
#ifdef __x86_64__
    // Not every compiler can ask for F16C, which every processor with AVX2 has.
    if (__builtin_cpu_supports("avx2")) return widen_with_f16c(bytes, values);
#endif
    widen_all<half_to_float, 1>(bytes, values);
}

}  // namespace

void dequantize(TensorType type, std::span<const std::byte> bytes, std::span<float> values) {
    assert(std::ssize(bytes) == byte_count(type, std::ssize(values)));
    if (values.empty()) return;
    with_type(type, [&]<TensorType known>() {
        if constexpr (known == TensorType::f32) {
            std::memcpy(values.data(), bytes.data(), bytes.size());
        } else if constexpr (known == TensorType::f16) {
            widen_halves(bytes.data(), values);
        } else if constexpr (known == TensorType::bf16) {
            widen_all<bfloat_to_float>(bytes.data(), values);
        } else {
            constexpr Scheme scheme = scheme_of(known);
            Block block{};
            for (int64_t index = 0; index * scheme.block_values < std::ssize(values); ++index) {
                read_block<known>(bytes.data(), index, block);
                evaluate(scheme, block, &values[index * scheme.block_values]);
            }
        }
    });
}

}  // namespace taruca
