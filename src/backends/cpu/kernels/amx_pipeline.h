#pragma once

#include "backends/cpu/kernels/prefetcher.h"

// What the matmuls on TileRegisters share. Their unit of work is a square: one chunk of 16 rows and 16
// columns. The tile registers find one square's integer sums while the vector units scale those of the one
// before.
namespace taruca::cpu::TARUCA_ISA {

constexpr int square_rows = 16;
constexpr int square_quarters = 4;  // the two kinds of work take turns so often
constexpr int quarter_rows = square_rows / square_quarters;
constexpr int quarter_values = chunk_values / square_quarters;
constexpr int quarter_steps = quarter_values / step_values;

// Registers 0 to 3 hold sums, 4 and 5 inputs, and 6 and 7 weights. A multiply takes `depth` values.
constexpr TileRegisters::Shapes tile_shapes(int depth) {
    TileRegisters::Shapes shapes;
    for (int tile = 0; tile < 8; ++tile) {
        shapes.row_bytes[tile] = tile == 4 || tile == 5 ? depth : vector_bytes;
        shapes.rows[tile] = tile < 6 ? square_rows : depth / step_values;
    }
    return shapes;
}

// Calls action.template operator()<index>() for each index below `count`.
template <int count>
TARUCA_INLINE void unrolled(const auto& action) {
    [&]<int... index>(std::integer_sequence<int, index...>) TARUCA_INLINE_LAMBDA {
        (action.template operator()<index>(), ...);
    }(std::make_integer_sequence<int, count>());
}

// Each number is 256 * high + low, in signed bytes. Those of `even` and `odd` take turns.
TARUCA_INLINE void split_digits(Shorts even, Shorts odd, Words& low, Words& high) {
    low = as<Words>((even & 0xFF) | odd << 8);
    high = as<Words>((even + 128) >> 8 | ((odd + 128) & 0xFF00));
}

template <class Row>
TARUCA_INLINE void prefetch_row(const Row* row) {
    TARUCA_UNROLL for (size_t byte = 0; byte < sizeof *row; byte += cache_line_bytes)
        __builtin_prefetch(reinterpret_cast<const std::byte*>(row) + byte);
}

// Takes `rows` rows, at least 16, past the Squares::vectors that `squares` holds. Rows are staged, which
// brings them into the first-level cache, one run of 16 ahead. The last run overlaps the one before, if it
// must.
template <class Squares>
[[gnu::noinline]] void multiply_squares(Squares& squares, TileRegisters& tiles, int rows, Prefetcher& given) {
    constexpr int vectors = Squares::vectors;
    constexpr int staged_at_once = quarter_rows / vectors;
    Prefetcher prefetcher = given;
    const int count = (rows + square_rows - 1) / square_rows * vectors;
    const auto first_row = [rows](unsigned run) {
        return smaller<int>(run * square_rows, rows - square_rows);
    };
    const auto turn = [&]<int parity, int quarter>(unsigned square) TARUCA_INLINE_LAMBDA {
        prefetcher.advance();
        if (const unsigned run = square / vectors; square < count) {
            squares.template multiply<parity, quarter>(tiles, run % 2, square % vectors, first_row(run));
            TARUCA_UNROLL for (int index = 0; index < staged_at_once; ++index) {
                const int place = (square % vectors * square_quarters + quarter) * staged_at_once + index;
                squares.stage(first_row(run + 1) + place, (run + 1) % 2, place);
            }
        }
        if (square == 0) return;
        const unsigned run = (square - 1) / vectors;
        const int first = first_row(run) + quarter * quarter_rows;
        squares.finish(1 - parity, quarter * quarter_rows, (square - 1) % vectors, first,
                       static_cast<int>(run * square_rows) - first);
    };
    for (int row = 0; row < square_rows; ++row) squares.stage(row, 0, row);
    for (int square = 0; square <= count; square += 2) {
        unrolled<2>([&]<int parity>() TARUCA_INLINE_LAMBDA {
            if (square + parity > count) return;
            unrolled<square_quarters>([&]<int quarter>() TARUCA_INLINE_LAMBDA {
                turn.template operator()<parity, quarter>(square + parity);
            });
        });
    }
    given = prefetcher;
}

// Paced for a tile's chunk.
TARUCA_INLINE Prefetcher prefetcher_for_squares(Tile chunk, int chunk_bytes, int rows) {
    return {chunk, chunk_bytes, tile_vectors * square_quarters, (rows + square_rows - 1) / square_rows,
            false};
}

// What is left of a matmul after its whole chunks, each of `chunk_bytes` in a strip.
TARUCA_INLINE TileMatmul last_chunk_of(TileMatmul matmul, int64_t chunk_bytes) {
    const int chunks = matmul.inputs / chunk_values;
    matmul.tile.first_strip += chunks * chunk_bytes;
    matmul.prepared.data += chunks * matmul.prepared.chunk_stride;
    matmul.inputs %= chunk_values;
    return matmul;
}

}  // namespace taruca::cpu::TARUCA_ISA
