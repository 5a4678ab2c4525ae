#pragma once

#include <algorithm>

#include "tensor/block_fields.h"

// Where ik_llama.cpp's own types keep the parts of their blocks.
namespace taruca::block_readers {

inline void read_q6_0(Fields fields, Block& block) {
    block.scale = fields.read<uint16_t>();
    auto high_bits = fields.spread<32, 2, 8>();
    std::swap_ranges(&high_bits[8], &high_bits[16], &high_bits[16]);
    set(block.codes, fields.spread<32, 4, 16>());
    add_bits(block.codes, 4, high_bits);
}

// The K and KS types end alike.
template <int bits>
void read_last_codes(Fields& fields, Block& block) {
    constexpr int low_bits = bits < 4 ? 2 : 4;
    block.codes = fields.spread<256, low_bits, (bits == 4 ? 16 : 32)>();
    if constexpr (bits > low_bits) add_bits(block.codes, low_bits, fields.spread<256, bits - low_bits, 32>());
}

template <int bits>
void read_iq_k(Fields fields, Block& block) {
    block.scale = fields.read<uint16_t>();
    block.offset = fields.read<uint16_t>();
    if constexpr (bits == 2) {
        block.sub_scales = fields.spread<16, 4, 1>();
    } else if constexpr (bits == 3) {
        const auto signs = fields.spread<16, 1, 1>();
        const auto sizes = fields.spread<16, 4, 1>();
        for (int index = 0; index < 16; ++index)
            block.sub_scales[index] = signs[index] != 0 ? 15 - sizes[index] : 16 + sizes[index];
    } else if constexpr (bits == 6) {
        block.sub_scales = biased(fields.spread<16, 8, 16>());
    } else {
        const auto high_bits = fields.spread<16, 2, 1>();
        block.sub_scales = fields.spread<16, 4, 1>();
        add_bits(block.sub_scales, 4, high_bits);
    }
    read_last_codes<bits>(fields, block);
}

// iq2_ks and iq3_ks.
template <int bits>
void read_small_ks(Fields fields, Block& block) {
    block.scale = fields.read<uint16_t>();
    if (bits == 2) block.offset = fields.read<uint8_t>();
    const auto high_bits = fields.spread<8, 1, 1>();
    if (bits == 3) block.offset = fields.read<uint8_t>();
    set(block.sub_scales, fields.spread<8, 4, (bits == 2 ? 1 : 4)>());
    add_bits(block.sub_scales, 4, high_bits);
    read_last_codes<bits>(fields, block);
}

inline void set_flag(Block& block, int sub_block, uint32_t lowest_bit) {
    block.offset = (sub_block == 0 ? 0 : block.offset) | (lowest_bit & 1) << sub_block;
}

// iq4_ks and iq5_ks.
template <int bits>
void read_large_ks(Fields fields, Block& block) {
    block.scale = fields.read<uint32_t>();
    for (int sub_block = 0; sub_block < 8; ++sub_block) {
        const auto byte = fields.read<uint8_t>();
        set_flag(block, sub_block, byte);
        block.sub_scales[sub_block] = byte & 0xFE;
    }
    read_last_codes<bits>(fields, block);
}

// Four codes have even parity, so their Gray code leaves a bit free. Eight of those make iq4_ks's byte.
inline void read_iq4_kss(Fields fields, Block& block) {
    block.scale = fields.read<uint32_t>();
    for (int sub_block = 0; sub_block < 8; ++sub_block) {
        auto words = fields.read<std::array<uint16_t, 8>>();
        uint32_t byte = 0;
        for (int index = 0; index < 8; ++index) {
            byte |= (words[index] & 1U) << index;
            words[index] = (words[index] & 0xFFFE) ^ (words[index] >> 1);
        }
        set_flag(block, sub_block, byte);
        block.sub_scales[sub_block] = byte & 0xFE;
        const auto codes = Fields(reinterpret_cast<const uint8_t*>(words.data())).spread<32, 4, 16>();
        std::ranges::copy(codes, &block.codes[32 * sub_block]);
    }
}

inline void read_iq2_kl(Fields fields, Block& block) {
    block.scale = fields.read<uint16_t>();
    const auto high_bits = fields.spread<8, 2, 1>();
    set(block.sub_scales, fields.spread<8, 4, 4>());
    add_bits(block.sub_scales, 4, high_bits);
    set(block.codes, fields.spread<128, 4, 16>());
    add_bits(block.codes, 4, fields.spread<128, 1, 16>());
}

inline void read_iq1_kt(Fields fields, Block& block) {
    block.scale = fields.read<uint32_t>();
    const auto bytes = fields.read<std::array<uint8_t, 8>>();
    set(block.indices, fields.spread<32, 8, 32>());
    add_bits(block.indices, 8, fields.spread<32, 4, 16>());
    for (int entry = 0; entry < 32; ++entry) {
        block.sub_scales[entry / 4] = bytes[entry / 4] & 0xF;
        block.indices[entry] |= (bytes[entry / 4] >> (4 + entry % 4) & 1) << 12;
    }
}

// iq2_kt and iq3_kt.
template <bool has_signs>
void read_kt(Fields fields, Block& block) {
    block.scale = fields.read<uint32_t>();
    set(block.sub_scales, fields.spread<8, 4, 4>());
    std::ranges::copy(fields.read<std::array<uint16_t, 32>>(), block.indices.begin());
    if (has_signs) block.codes = fields.spread<256, 1, 32>();
}

inline void read_iq4_kt(Fields fields, Block& block) {
    block.scale = fields.read<uint32_t>();
    const auto words = fields.read<std::array<uint32_t, 8>>();
    set(block.indices, fields.spread<64, 8, 64>());
    add_bits(block.indices, 8, fields.spread<64, 4, 32>());
    for (int sub_block = 0; sub_block < 8; ++sub_block) {
        set_flag(block, sub_block, words[sub_block]);
        block.sub_scales[sub_block] = words[sub_block] >> 1 & 0x7F;
        for (int entry = 0; entry < 8; ++entry)
            block.indices[8 * sub_block + entry] |= (words[sub_block] >> (8 + 3 * entry) & 7) << 12;
    }
}

}  // namespace taruca::block_readers
