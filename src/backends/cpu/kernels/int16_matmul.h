#pragma once

#include "backends/cpu/kernels/float_matmul.h"
#include "backends/cpu/kernels/int16.h"
#include "backends/cpu/kernels/prefetcher.h"

// F16 and BF16 weights as 16-bit integers. For each chunk in order, an output does
//
//     sum = fma(exact dot product * weight scale, input scale, sum)
namespace taruca::cpu::TARUCA_ISA {

constexpr int int16_chunk_bytes = sizeof(Int16Row<chunk_values>) * lanes;  // in a strip

// So that winograd_matmul.h can add a weight to an input.
constexpr int max_matmul_level = INT16_MAX / 2;

struct Int16Chunk : Int16Row<chunk_values> {
    uint32_t winograd_term;
};

inline void prepare_int16(const float* values, int count, PreparedRows row) {
    for (; count > 0; count -= chunk_values, values += chunk_values, row.data += row.chunk_stride) {
        auto& chunk = *reinterpret_cast<Int16Chunk*>(row.data);
        chunk.scale = round_to_int16<Exact::bytes>(values, smaller(count, chunk_values), max_matmul_level,
                                                   chunk.levels);
    }
}

// The chunk that starts at input `first`. `strip` is its place.
template <TensorType type>
void pack_int16_chunk(const std::byte* rows, int inputs, int first, std::byte* strip) {
    const int length = smaller(inputs - first, chunk_values);
    alignas(64) int16_t levels[lanes][chunk_values] = {};
    for (int64_t column = 0; column < lanes; ++column, strip += sizeof(float)) {
        alignas(64) std::byte stored[2 * chunk_values];
        alignas(64) float values[chunk_values];
        const std::byte* source = rows + 2 * (column * inputs + first);
        // Whole vectors could reach past the rows' end.
        if (length % lanes != 0)
            source = static_cast<std::byte*>(__builtin_memcpy(stored, source, 2 * length));
        for (int index = 0; index < length; index += lanes)
            store(values + index, load_floats<type>(source + 2 * index));
        store(strip, round_to_int16<Exact::halves>(values, length, max_matmul_level, levels[column]));
    }
    const int pairs = int16_padded(length) / 2;
    for (int pair = 0; pair < pairs; pair += lanes) {
        Floats square[lanes];
        TARUCA_UNROLL for (int row = 0; row < lanes; ++row) square[row] =
            load<Floats>(levels[row] + 2 * pair);
        transpose(square);
        for (int row = 0; row < smaller(lanes, pairs - pair); ++row, strip += vector_bytes)
            store(strip, square[row]);
    }
}

template <TensorType type>
void pack_int16_strip(const std::byte* rows, int inputs, std::byte* strip) {
    for (int first = 0; first < inputs; first += chunk_values, strip += int16_chunk_bytes)
        pack_int16_chunk<type>(rows, inputs, first, strip);
}

// `chunk` is the strip's, which starts with its scales.
TARUCA_INLINE void add_int16_chunk(Floats product, const std::byte* chunk, const Int16Chunk& input,
                                   float* sums) {
    store(sums, multiply_add(product * load<Floats>(chunk), broadcast(input.scale), load<Floats>(sums)));
}

template <int strips>
void multiply_int16_strips(const TileMatmul& given) {
    constexpr int vectors = smaller(max_int16_vectors, strips);
    const TileMatmul matmul = given;
    const int passes = (matmul.rows + max_int16_rows - 1) / max_int16_rows * (strips / vectors);
    const std::byte* chunk = matmul.tile.first_strip;
    const std::byte* prepared = matmul.prepared.data;
    for (int left = matmul.inputs; left > 0; left -= chunk_values) {
        const auto* inputs = reinterpret_cast<const Int16Chunk*>(prepared);
        Prefetcher prefetcher({chunk, matmul.tile.strip_stride}, int16_chunk_bytes,
                              chunk_values / int16_multiple, passes, passes == 1);
        for_each_run<max_int16_rows>(matmul.rows, [&]<int rows>(int first_row) TARUCA_INLINE_LAMBDA {
            _Pragma("GCC unroll 1") for (int first = 0; first < strips; first += vectors) {
                const std::byte* weights[vectors];
                TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) weights[vector] =
                    chunk + (first + vector) * matmul.tile.strip_stride + vector_bytes;
                Int16Sums<rows, vectors> products;
                products.template add<vector_bytes>(inputs + first_row, 0, smaller(left, chunk_values),
                                                    weights, prefetcher);
                products.finish([&](int row, int vector, Floats product) TARUCA_INLINE_LAMBDA {
                    add_int16_chunk(
                        product, weights[vector] - vector_bytes, inputs[first_row + row],
                        matmul.sums + (first_row + row) * tile_columns + (first + vector) * lanes);
                });
            }
        });
        chunk += int16_chunk_bytes;
        prepared += matmul.prepared.chunk_stride;
    }
}

inline void multiply_int16_tile(const TileMatmul& matmul) {
    matmul.tile.strip_stride == 0 ? multiply_int16_strips<1>(matmul)
                                  : multiply_int16_strips<tile_vectors>(matmul);
}

inline void read_int16_column(const std::byte* strip, int inputs, int lane, float* values) {
    for (int input = 0; input < inputs; ++input) {
        const std::byte* scale = strip + input / chunk_values * int16_chunk_bytes + 4 * lane;
        const std::byte* pair = scale + (1 + input % chunk_values / 2) * vector_bytes;
        values[input] = load<float>(scale) * load<int16_t>(pair + input % 2 * 2);
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
