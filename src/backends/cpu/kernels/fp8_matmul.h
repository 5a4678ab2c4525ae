#pragma once

#include "backends/cpu/kernels/int16_matmul.h"

// FP8 weights in a byte each. As 16-bit integers they still have at most four significant bits, so a byte
// holds a level exactly: a sign, four bits e and three bits m stand for (8 + m) << (e - 1), or for m if e is
// 0. Each chunk of a tile is widened for the kernel of f16 weights, so the bits are those of f16.
//
// A line holds two of that kernel's: one in its even bytes, and the next in its odd ones.
namespace taruca::cpu::TARUCA_ISA {

constexpr int fp8_chunk_bytes = (1 + chunk_values / step_values) * vector_bytes;  // in a strip

// Takes the level in each lane's high half.
TARUCA_INLINE Words fp8_code(Words levels) {
    const SignedWords level = as<SignedWords>(levels) >> 16;
    const auto size = as<Words>(larger(level, -level));
    const Words rounded = (as<Words>(to_floats(size)) >> 20) - (129 << 3);  // 8 has a float's exponent 130
    return (size < 8 ? size : rounded) | (levels >> 31 << 7);
}

inline void pack_fp8_strip(const std::byte* rows, int inputs, std::byte* strip) {
    for (int first = 0; first < inputs; first += chunk_values, strip += fp8_chunk_bytes) {
        Words wide[int16_chunk_bytes / vector_bytes];
        pack_int16_chunk<TensorType::f16>(rows, inputs, first, reinterpret_cast<std::byte*>(wide));
        store(strip, wide[0]);
        const int lines = int16_padded(smaller(inputs - first, chunk_values)) / step_values;
        for (int line = 1; line <= lines; ++line) {
            const Words even = wide[2 * line - 1];
            const Words odd = wide[2 * line];
            store(strip + line * vector_bytes, fp8_code(even << 16) | fp8_code(odd << 16) << 8 |
                                                   fp8_code(even) << 16 | fp8_code(odd) << 24);
        }
    }
}

// The two bytes of the power of two that each e stands for.
struct Fp8Powers {
    uint8_t low[vector_bytes];
    uint8_t high[vector_bytes];
};

constexpr Fp8Powers fp8_powers = [] {
    Fp8Powers powers{};
    for (int byte = 0; byte < vector_bytes; ++byte) {
        const int power = 1 << larger(byte % 16 - 1, 0);
        powers.low[byte] = power & 0xFF;
        powers.high[byte] = power >> 8;
    }
    return powers;
}();

TARUCA_INLINE void widen_fp8_line(const std::byte* line, Words* wide) {
    const auto codes = load<SignedBytes>(line);
    const SignedBytes sizes = smaller<SignedBytes>(codes & 0x7F, (codes & 7) | 8);
    const auto factors = as<Shorts>(codes < 0 ? -sizes : sizes);
    const Words exponents = (as<Words>(codes) >> 3) & in_each_byte(0xF);
    const auto low = as<Shorts>(shuffle_bytes(load<Words>(fp8_powers.low), exponents));
    const auto high = as<Shorts>(shuffle_bytes(load<Words>(fp8_powers.high), exponents));
    wide[0] = as<Words>(as<Shorts>(as<SignedShorts>(factors << 8) >> 8) * ((low & 0xFF) | high << 8));
    wide[1] = as<Words>(as<Shorts>(as<SignedShorts>(factors) >> 8) * (low >> 8 | (high & 0xFF00)));
}

template <MatmulKernels (*kernels_for)(TensorType)>
void multiply_fp8_tile(const TileMatmul& matmul) {
    const auto multiply = kernels_for(TensorType::f16).multiply;
    const int strips = matmul.tile.strip_stride == 0 ? 1 : tile_vectors;
    Words wide[tile_vectors][int16_chunk_bytes / vector_bytes];
    Tile packed = matmul.tile;
    TileMatmul part = matmul;
    part.tile = {reinterpret_cast<const std::byte*>(wide), strips == 1 ? 0 : int16_chunk_bytes};
    for (int left = matmul.inputs; left > 0; left -= chunk_values) {
        part.inputs = smaller(left, chunk_values);
        Prefetcher prefetcher(packed, fp8_chunk_bytes, chunk_values / step_values, 1,
                              matmul.rows <= max_int16_rows);
        for (int strip = 0; strip < strips; ++strip)
            wide[strip][0] = load<Words>(packed.first_strip + strip * packed.strip_stride);
        const int lines = int16_padded(part.inputs) / step_values;
        for (int line = 1; line <= lines; ++line) {
            prefetcher.advance();
            TARUCA_UNROLL for (int strip = 0; strip < tile_vectors; ++strip) {
                if (strip == strips) break;
                widen_fp8_line(packed.first_strip + strip * packed.strip_stride + line * vector_bytes,
                               &wide[strip][2 * line - 1]);
            }
        }
        multiply(part);
        packed.first_strip += fp8_chunk_bytes;
        part.prepared.data += matmul.prepared.chunk_stride;
    }
}

inline void read_fp8_column(const std::byte* strip, int inputs, int lane, float* values) {
    for (int first = 0; first < inputs; first += chunk_values, strip += fp8_chunk_bytes) {
        const int length = smaller(inputs - first, chunk_values);
        Words wide[int16_chunk_bytes / vector_bytes];
        wide[0] = load<Words>(strip);
        for (int line = 1; line <= int16_padded(length) / step_values; ++line)
            widen_fp8_line(strip + line * vector_bytes, &wide[2 * line - 1]);
        read_int16_column(reinterpret_cast<const std::byte*>(wide), length, lane, values + first);
    }
}

template <MatmulKernels (*kernels_for)(TensorType)>
MatmulKernels fp8_matmul_kernels() {
    const MatmulKernels halves = kernels_for(TensorType::f16);
    return {halves.chunk_bytes, halves.prepare, multiply_fp8_tile<kernels_for>, read_fp8_column,
            pack_fp8_strip};
}

}  // namespace taruca::cpu::TARUCA_ISA
