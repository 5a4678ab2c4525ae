#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "tensor/block_fields.h"
#include "tensor/blocks_ik.h"
#include "tensor/scheme.h"

// Where each type keeps the parts of its blocks. These are inline because loading a model spends
// its time here.
namespace taruca {

namespace block_readers {

// q4_0, q4_1, q5_0, q5_1 and iq4_nl.
template <bool has_offset, bool has_fifth_bit>
void read_small(Fields fields, Block& block) {
    block.scale = fields.read<uint16_t>();
    if (has_offset) block.offset = fields.read<uint16_t>();
    std::array<uint8_t, 32> fifth_bits;
    if (has_fifth_bit) fifth_bits = fields.spread<32, 1, 1>();
    set(block.codes, fields.spread<32, 4, 16>());
    if (has_fifth_bit) add_bits(block.codes, 4, fifth_bits);
}

inline void read_q8_0(Fields fields, Block& block) {
    block.scale = fields.read<uint16_t>();
    set(block.codes, biased(fields.spread<32, 8, 32>()));
}

constexpr uint16_t half_sign = 0x8000;  // K-quants subtract their offset

inline void read_q2_k(Fields fields, Block& block) {
    const auto sub = fields.spread<32, 4, 16>();
    std::memcpy(block.sub_scales.data(), sub.data(), 16);
    std::memcpy(block.sub_offsets.data(), &sub[16], 16);
    block.codes = fields.spread<256, 2, 32>();
    block.scale = fields.read<uint16_t>();
    block.offset = fields.read<uint16_t>() ^ half_sign;
}

inline void read_q3_k(Fields fields, Block& block) {
    const auto third_bits = fields.spread<256, 1, 32>();
    block.codes = fields.spread<256, 2, 32>();
    add_bits(block.codes, 2, third_bits);
    block.sub_scales = fields.spread<16, 4, 8>();
    add_bits(block.sub_scales, 4, fields.spread<16, 2, 4>());
    block.scale = fields.read<uint16_t>();
}

// q4_k and q5_k.
template <bool has_fifth_bit>
void read_k(Fields fields, Block& block) {
    block.scale = fields.read<uint16_t>();
    block.offset = fields.read<uint16_t>() ^ half_sign;
    // The first four 6-bit numbers have a byte each, whose spare bits top up the last four's nibbles.
    const auto [scales, offsets, nibbles] = fields.read<std::array<uint32_t, 3>>();
    const auto join = [](uint32_t bytes, uint32_t low) {
        const uint64_t last_four = (low & 0x0F0F0F0F) | ((bytes >> 2) & 0x30303030);
        return std::bit_cast<std::array<uint8_t, 8>>(last_four << 32 | (bytes & 0x3F3F3F3F));
    };
    set(block.sub_scales, join(scales, nibbles));
    set(block.sub_offsets, join(offsets, nibbles >> 4));
    std::array<uint8_t, 256> fifth_bits;
    if (has_fifth_bit) fifth_bits = fields.spread<256, 1, 32>();
    block.codes = fields.spread<256, 4, 32>();
    if (has_fifth_bit) add_bits(block.codes, 4, fifth_bits);
}

inline void read_q6_k(Fields fields, Block& block) {
    block.codes = fields.spread<256, 4, 64>();
    add_bits(block.codes, 4, fields.spread<256, 2, 32>());
    block.sub_scales = biased(fields.spread<16, 8, 16>());
    block.scale = fields.read<uint16_t>();
}

inline void read_iq4_xs(Fields fields, Block& block) {
    block.scale = fields.read<uint16_t>();
    const auto high_bits = fields.spread<8, 2, 1>();
    set(block.sub_scales, fields.spread<8, 4, 1>());
    add_bits(block.sub_scales, 4, high_bits);
    block.codes = fields.spread<256, 4, 16>();
}

// Seven signs are stored, and the eighth makes the number of minus signs even.
inline void set_eight_signs(Block& block, int run, uint32_t seven) {
    seven &= 0x7F;
    const uint32_t signs = seven | (std::popcount(seven) & 1) << 7;
    for (int index = 0; index < 8; ++index) block.codes[8 * run + index] = (signs >> index) & 1;
}

inline void set_signs_and_sub_scale(Block& block, int sub_block, uint32_t word) {
    for (int run = 0; run < 4; ++run) set_eight_signs(block, 4 * sub_block + run, word >> (7 * run));
    block.sub_scales[sub_block] = word >> 28;
}

inline void read_iq2_xxs(Fields fields, Block& block) {
    block.scale = fields.read<uint16_t>();
    for (int sub_block = 0; sub_block < 8; ++sub_block) {
        for (int run = 0; run < 4; ++run) block.indices[4 * sub_block + run] = fields.read<uint8_t>();
        set_signs_and_sub_scale(block, sub_block, fields.read<uint32_t>());
    }
}

inline void read_iq2_xs(Fields fields, Block& block) {
    block.scale = fields.read<uint16_t>();
    for (int run = 0; run < 32; ++run) {
        const auto word = fields.read<uint16_t>();
        block.indices[run] = word & 0x1FF;
        set_eight_signs(block, run, word >> 9);
    }
    block.sub_scales = fields.spread<16, 4, 1>();
}

inline void read_iq2_s(Fields fields, Block& block) {
    block.scale = fields.read<uint16_t>();
    set(block.indices, fields.spread<32, 8, 32>());
    block.codes = fields.spread<256, 1, 1>();
    add_bits(block.indices, 8, fields.spread<32, 2, 1>());
    block.sub_scales = fields.spread<16, 4, 1>();
}

inline void read_iq3_xxs(Fields fields, Block& block) {
    block.scale = fields.read<uint16_t>();
    set(block.indices, fields.spread<64, 8, 64>());
    for (int sub_block = 0; sub_block < 8; ++sub_block) {
        set_signs_and_sub_scale(block, sub_block, fields.read<uint32_t>());
    }
}

inline void read_iq3_s(Fields fields, Block& block) {
    block.scale = fields.read<uint16_t>();
    set(block.indices, fields.spread<64, 8, 64>());
    add_bits(block.indices, 8, fields.spread<64, 1, 1>());
    block.codes = fields.spread<256, 1, 1>();
    set(block.sub_scales, fields.spread<8, 4, 1>());
}

// In both IQ1 types, the direction of the shift becomes bit 11 of the index.
inline void read_iq1_s(Fields fields, Block& block) {
    block.scale = fields.read<uint16_t>();
    set(block.indices, fields.spread<32, 8, 32>());
    for (int sub_block = 0; sub_block < 8; ++sub_block) {
        const auto word = fields.read<uint16_t>();
        for (int run = 0; run < 4; ++run) {
            block.indices[4 * sub_block + run] |= ((word >> (3 * run)) & 7) << 8 | (word >> 15) << 11;
        }
        block.sub_scales[sub_block] = (word >> 12) & 7;
    }
}

inline void read_iq1_m(Fields fields, Block& block) {
    set(block.indices, fields.spread<32, 8, 32>());
    add_bits(block.indices, 8, fields.spread<32, 4, 1>());
    block.scale = 0;
    for (int quarter = 0; quarter < 4; ++quarter) {
        const auto word = fields.read<uint16_t>();
        for (int part = 0; part < 4; ++part) block.sub_scales[4 * quarter + part] = (word >> (3 * part)) & 7;
        block.scale |= (word >> 12) << (4 * quarter);
    }
}

// A byte is a fraction of 256 whose digits in base 3 are codes. Tripling it carries the next one out.
template <int run, int digits>
uint8_t* read_ternary(Fields& fields, uint8_t* codes) {
    auto fractions = fields.read<std::array<uint8_t, run>>();
    for (int digit = 0; digit < digits; ++digit) {
        for (uint8_t& fraction : fractions) {
            *codes++ = fraction * 3 >> 8;
            fraction *= 3;
        }
    }
    return codes;
}

// tq1_0 and ptq1_0.
template <int count>
void read_tq1_0(Fields fields, Block& block) {
    uint8_t* codes = read_ternary<count / 8, 5>(fields, block.codes.data());
    codes = read_ternary<count / 16, 5>(fields, codes);
    read_ternary<count / 64, 4>(fields, codes);
    block.scale = fields.read<uint16_t>();
}

inline void read_tq2_0(Fields fields, Block& block) {
    block.codes = fields.spread<256, 2, 32>();
    block.scale = fields.read<uint16_t>();
}

inline void read_mxfp4(Fields fields, Block& block) {
    block.scale = fields.read<uint8_t>();
    set(block.codes, fields.spread<32, 4, 16>());
}

// A file's block is four of the Scheme's. A scale of 0x7F, NaN elsewhere, means zero.
inline void read_nvfp4(const uint8_t* bytes, int64_t part, Block& block) {
    block.scale = bytes[part] == 0x7F ? 0 : bytes[part] & 0x7F;
    set(block.codes, Fields(bytes + 4 + 8 * part).spread<16, 4, 8>());
}

// q1_0, q2_0, pq2_0 and the types of folders.
template <int count, int bits, bool has_offset>
void read_stream(Fields fields, Block& block) {
    block.scale = fields.read<uint16_t>();
    if (has_offset) block.offset = fields.read<uint16_t>();
    set(block.codes, fields.stream<count, bits>());
}

}  // namespace block_readers

// Reads block `index` of `bytes`, counted in the Scheme's blocks. Parts that the type lacks stay unset.
template <TensorType type>
void read_block(const std::byte* bytes, int64_t index, Block& block) {
    using namespace block_readers;
    using enum TensorType;
    constexpr TypeInfo info = type_info(type);
    constexpr Scheme scheme = scheme_of(type);
    constexpr int parts = info.block_values / scheme.block_values;
    const auto* start = reinterpret_cast<const uint8_t*>(bytes) + index / parts * info.block_bytes;
    const Fields fields(start);
    if constexpr (type == q8_0) read_q8_0(fields, block);
    if constexpr (type == q4_0 || type == iq4_nl) read_small<false, false>(fields, block);
    if constexpr (type == q4_1) read_small<true, false>(fields, block);
    if constexpr (type == q5_0) read_small<false, true>(fields, block);
    if constexpr (type == q5_1) read_small<true, true>(fields, block);
    if constexpr (type == q2_k) read_q2_k(fields, block);
    if constexpr (type == q3_k) read_q3_k(fields, block);
    if constexpr (type == q4_k) read_k<false>(fields, block);
    if constexpr (type == q5_k) read_k<true>(fields, block);
    if constexpr (type == q6_k) read_q6_k(fields, block);
    if constexpr (type == iq1_s) read_iq1_s(fields, block);
    if constexpr (type == iq1_m) read_iq1_m(fields, block);
    if constexpr (type == iq2_xxs) read_iq2_xxs(fields, block);
    if constexpr (type == iq2_xs) read_iq2_xs(fields, block);
    if constexpr (type == iq2_s) read_iq2_s(fields, block);
    if constexpr (type == iq3_xxs) read_iq3_xxs(fields, block);
    if constexpr (type == iq3_s) read_iq3_s(fields, block);
    if constexpr (type == iq4_xs) read_iq4_xs(fields, block);
    if constexpr (type == tq1_0 || type == ptq1_0) read_tq1_0<scheme.block_values>(fields, block);
    if constexpr (type == tq2_0) read_tq2_0(fields, block);
    if constexpr (type == mxfp4) read_mxfp4(fields, block);
    if constexpr (type == nvfp4) read_nvfp4(start, index % parts, block);
    if constexpr (type == q1_0 || type == q2_0 || type == pq2_0 || !has_gguf_id(type))
        read_stream<scheme.block_values, scheme.code_bits, scheme.has_offset>(fields, block);
    if constexpr (type == q6_0) read_q6_0(fields, block);
    if constexpr (type >= iq2_k && type <= iq6_k) read_iq_k<scheme.code_bits>(fields, block);
    if constexpr (type == iq2_ks || type == iq3_ks) read_small_ks<scheme.code_bits>(fields, block);
    if constexpr (type == iq4_ks || type == iq5_ks) read_large_ks<scheme.code_bits>(fields, block);
    if constexpr (type == iq4_kss) read_iq4_kss(fields, block);
    if constexpr (type == iq2_kl) read_iq2_kl(fields, block);
    if constexpr (type == iq1_kt) read_iq1_kt(fields, block);
    if constexpr (type == iq2_kt || type == iq3_kt) read_kt<type == iq3_kt>(fields, block);
    if constexpr (type == iq4_kt) read_iq4_kt(fields, block);
}

}  // namespace taruca
