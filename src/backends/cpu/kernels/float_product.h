#pragma once

#include "backends/cpu/kernels/arithmetic.h"

// The product of float rows with a matrix of floats, for unquantized weights and for attention.
// An output is one chain of fused multiply-adds along the summed axis, for any number of rows.
namespace taruca::cpu::TARUCA_ISA {

constexpr int most_float_rows = 6;

template <TensorType type>
constexpr int element_bytes = type_info(type).block_bytes;

template <TensorType type>
TARUCA_INLINE Floats load_floats(const std::byte* source) {
    if (type == TensorType::f16) return load_halves(source);
    if (type == TensorType::bf16) return as<Floats>(load_shorts(source) << 16);
    return load<Floats>(source);
}

// sums[rows][width] += left[rows][depth] * right[depth][width]. Strides count elements.
struct FloatProduct {
    const float* left;
    int64_t left_stride;
    const std::byte* right;
    int rows;
    int depth;
    int width;  // a multiple of 16, and the stride of `right`
    float* sums;
    int64_t sums_stride;
    bool from_zero;             // ignore what `sums` holds
    const std::byte* upcoming;  // as many bytes as `right` has are prefetched from here
};

template <TensorType type, int rows, int vectors>
TARUCA_INLINE void multiply_strip(const FloatProduct& product, int first_row, int first_column) {
    constexpr int strip_bytes = vectors * lanes * element_bytes<type>;
    const float* left = product.left + first_row * product.left_stride;
    const std::byte* right = product.right + first_column * element_bytes<type>;
    const std::byte* upcoming = product.upcoming + first_column * product.depth * element_bytes<type>;
    float* const stored = product.sums + first_row * product.sums_stride + first_column;

    Floats sums[rows][vectors];
    TARUCA_UNROLL for (int row = 0; row < rows; ++row) {
        TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
            sums[row][vector] = product.from_zero
                                    ? Floats{}
                                    : load<Floats>(stored + row * product.sums_stride + vector * lanes);
        }
    }
    _Pragma("GCC unroll 2") for (int64_t index = 0; index < product.depth; ++index) {
        TARUCA_UNROLL for (int byte = 0; byte < strip_bytes; byte += cache_line_bytes)
            __builtin_prefetch(upcoming + byte);
        Floats values[vectors];
        TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
            values[vector] = load_floats<type>(right + vector * lanes * element_bytes<type>);
        }
        TARUCA_UNROLL for (int row = 0; row < rows; ++row) {
            const Floats factor = broadcast(left[row * product.left_stride + index]);
            TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
                sums[row][vector] = multiply_add(factor, values[vector], sums[row][vector]);
            }
        }
        right += product.width * element_bytes<type>;
        upcoming += strip_bytes;
    }
    TARUCA_UNROLL for (int row = 0; row < rows; ++row) {
        TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
            store(stored + row * product.sums_stride + vector * lanes, sums[row][vector]);
        }
    }
}

// Takes the widest strips whose sums fit the registers, then narrower ones for what is left.
template <TensorType type, int rows, int vectors = tile_vectors>
TARUCA_INLINE void multiply_strips(const FloatProduct& product, int first_row, int column = 0) {
    constexpr int strip = vectors * lanes;
    if constexpr ((rows + 1) * vectors < vector_registers) {
        for (; column + strip <= product.width; column += strip) {
            multiply_strip<type, rows, vectors>(product, first_row, column);
        }
    }
    if constexpr (strip > value_size_multiple || (rows + 1) * vectors >= vector_registers) {
        multiply_strips<type, rows, vectors / 2>(product, first_row, column);
    }
}

template <TensorType type>
[[gnu::noinline]] void multiply_floats(const FloatProduct& given) {
    const FloatProduct product = given;  // a copy cannot be changed by stores, so it stays in registers
    for_each_run<most_float_rows>(product.rows, [&]<int rows>(int first) TARUCA_INLINE_LAMBDA {
        multiply_strips<type, rows>(product, first);
    });
}

inline void prepare_floats(const float* values, int count, PreparedRows row) {
    for (; count > 0; count -= chunk_values, values += chunk_values, row.data += row.chunk_stride) {
        __builtin_memcpy(row.data, values, smaller(count, chunk_values) * sizeof(float));
    }
}

template <TensorType type>
void multiply_float_tile(const TileProduct& product) {
    constexpr int line_bytes = tile_columns * element_bytes<type>;
    for (int64_t first = 0; first < product.inputs; first += chunk_values) {
        const std::byte* right = product.tile + first * line_bytes;
        const std::byte* prepared =
            product.prepared.data + first / chunk_values * product.prepared.chunk_stride;
        multiply_floats<type>({.left = reinterpret_cast<const float*>(prepared),
                               .left_stride = chunk_values,
                               .right = right,
                               .rows = product.rows,
                               .depth = smaller<int>(product.inputs - first, chunk_values),
                               .width = tile_columns,
                               .sums = product.sums,
                               .sums_stride = tile_columns,
                               .from_zero = false,
                               .upcoming = right + (product.rows <= 2 ? 4096 : chunk_values * line_bytes)});
    }
}

template <TensorType type>
void read_float_column(const std::byte* tile, int inputs, int column, float* values) {
    tile += (column - column % lanes) * element_bytes<type>;
    for (int input = 0; input < inputs; ++input, tile += tile_columns * element_bytes<type>) {
        values[input] = load_floats<type>(tile)[column % lanes];
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
