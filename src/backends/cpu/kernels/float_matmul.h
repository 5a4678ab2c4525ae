#pragma once

#include "backends/cpu/kernels/arithmetic.h"

// The matmul of float rows with a matrix of floats, for unquantized weights and for attention.
// An output is one chain of fused multiply-adds along the summed axis, for any number of rows.
namespace taruca::cpu::TARUCA_ISA {

constexpr int max_float_rows = 6;

template <TensorType type>
constexpr int element_bytes = type_info(type).block_bytes;

template <TensorType type>
TARUCA_INLINE Floats load_floats(const std::byte* source) {
    if (type == TensorType::f16) return load_halves(source);
    if (type == TensorType::bf16) return as<Floats>(load_shorts(source) << 16);
    return load<Floats>(source);
}

// sums[rows][width] += left[rows][depth] * right[depth][width]. Strides count elements.
struct FloatMatmul {
    const float* left;
    int64_t left_stride;
    const std::byte* right;
    int64_t strip_stride;  // bytes, if `right` is a tile's strips
    int rows;
    int depth;
    int width;  // a multiple of 16, or one strip's
    float* sums;
    int64_t sums_stride;
    bool from_zero;             // ignore what `sums` holds
    const std::byte* upcoming;  // the next `right`, which is prefetched
};

enum class Order { rows, strips };  // of `right`

// Sums for `rows` rows and `vectors` vectors of columns, which stay in registers.
template <TensorType type, Order order, int rows, int vectors>
TARUCA_INLINE void multiply_registers(const FloatMatmul& matmul, int first_row, int first_column) {
    constexpr int64_t loaded_bytes = lanes * element_bytes<type>;
    const int64_t vector_stride = order == Order::strips ? matmul.strip_stride : loaded_bytes;
    const int64_t depth_stride = order == Order::strips ? loaded_bytes : matmul.width * element_bytes<type>;
    const float* left = matmul.left + first_row * matmul.left_stride;
    const std::byte* right = matmul.right + first_column / lanes * vector_stride;
    float* const stored = matmul.sums + first_row * matmul.sums_stride + first_column;

    // Each pass over some of the columns asks for its share of what is upcoming, at an even pace.
    const std::byte* upcoming =
        matmul.upcoming +
        first_column / lanes * (order == Order::strips ? vector_stride : matmul.depth * loaded_bytes);
    const auto prefetch = [&](int64_t index) TARUCA_INLINE_LAMBDA {
        if (order == Order::rows) {
            TARUCA_UNROLL for (int byte = 0; byte < vectors * loaded_bytes; byte += cache_line_bytes) {
                __builtin_prefetch(upcoming + index * vectors * loaded_bytes + byte);
            }
        } else if (index * loaded_bytes % cache_line_bytes == 0) {
            TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
                __builtin_prefetch(upcoming + vector * vector_stride + index * loaded_bytes);
            }
        }
    };

    Floats sums[rows][vectors];
    TARUCA_UNROLL for (int row = 0; row < rows; ++row) {
        TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
            sums[row][vector] = matmul.from_zero
                                    ? Floats{}
                                    : load<Floats>(stored + row * matmul.sums_stride + vector * lanes);
        }
    }
    _Pragma("GCC unroll 2") for (int64_t index = 0; index < matmul.depth; ++index, right += depth_stride) {
        prefetch(index);
        Floats values[vectors];
        TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
            values[vector] = load_floats<type>(right + vector * vector_stride);
        }
        TARUCA_UNROLL for (int row = 0; row < rows; ++row) {
            const Floats factor = broadcast(left[row * matmul.left_stride + index]);
            TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
                sums[row][vector] = multiply_add(factor, values[vector], sums[row][vector]);
            }
        }
    }
    TARUCA_UNROLL for (int row = 0; row < rows; ++row) {
        TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
            store(stored + row * matmul.sums_stride + vector * lanes, sums[row][vector]);
        }
    }
}

// Takes as many columns at once as fit the registers, then fewer for what is left.
template <TensorType type, Order order, int rows, int vectors = tile_vectors>
TARUCA_INLINE void multiply_columns(const FloatMatmul& matmul, int first_row, int column = 0) {
    constexpr bool fits = (rows + 1) * vectors < vector_registers;
    if constexpr (fits) {
        for (; column + vectors * lanes <= matmul.width; column += vectors * lanes) {
            multiply_registers<type, order, rows, vectors>(matmul, first_row, column);
        }
    }
    if constexpr (!fits || (order == Order::rows && vectors * lanes > value_size_multiple)) {
        multiply_columns<type, order, rows, vectors / 2>(matmul, first_row, column);
    }
}

template <TensorType type, Order order, int vectors = tile_vectors>
[[gnu::noinline]] void multiply_floats(const FloatMatmul& given) {
    const FloatMatmul matmul = given;  // a copy cannot be changed by stores, so it stays in registers
    for_each_run<max_float_rows>(matmul.rows, [&]<int rows>(int first) TARUCA_INLINE_LAMBDA {
        multiply_columns<type, order, rows, vectors>(matmul, first);
    });
}

inline void prepare_floats(const float* values, int count, PreparedRows row) {
    for (; count > 0; count -= chunk_values, values += chunk_values, row.data += row.chunk_stride) {
        __builtin_memcpy(row.data, values, smaller(count, chunk_values) * sizeof(float));
    }
}

template <TensorType type>
void multiply_float_tile(const TileMatmul& matmul) {
    constexpr int line_bytes = lanes * element_bytes<type>;
    const bool one_strip = matmul.tile.strip_stride == 0;
    const auto multiply =
        one_strip ? multiply_floats<type, Order::strips, 1> : multiply_floats<type, Order::strips>;
    for (int64_t first = 0; first < matmul.inputs; first += chunk_values) {
        const std::byte* right = matmul.tile.first_strip + first * line_bytes;
        const std::byte* prepared =
            matmul.prepared.data + first / chunk_values * matmul.prepared.chunk_stride;
        multiply({.left = reinterpret_cast<const float*>(prepared),
                  .left_stride = chunk_values,
                  .right = right,
                  .strip_stride = matmul.tile.strip_stride,
                  .rows = matmul.rows,
                  .depth = smaller<int>(matmul.inputs - first, chunk_values),
                  .width = one_strip ? lanes : tile_columns,
                  .sums = matmul.sums,
                  .sums_stride = tile_columns,
                  .from_zero = false,
                  .upcoming = right + (matmul.rows <= 2 ? 1024 : chunk_values * line_bytes)});
    }
}

template <TensorType type>
void read_float_column(const std::byte* strip, int inputs, int lane, float* values) {
    for (int input = 0; input < inputs; ++input, strip += lanes * element_bytes<type>) {
        values[input] = load_floats<type>(strip)[lane];
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
