#pragma once

#include "backends/cpu/kernels/int16_matmul.h"

// The matmul of 16-bit integers for AMD's cores, which have twice as many adders as multipliers. By
// Winograd's inner product, two steps a and b take one multiply and two adds:
//
//     w_a x_a + w_b x_b = (w_a + x_b) (w_b + x_a) - w_a w_b - x_a x_b
//
// The last two terms belong to one column or to one row, so they are found once. The sums wrap on the way,
// but end as the plain kernel's do.
namespace taruca::cpu::TARUCA_ISA {

// The last vector of a tile is multiplied plainly, which keeps the multipliers as busy as the adders.
constexpr int winograd_vectors = tile_vectors - 1;
constexpr int max_winograd_rows = 5;
constexpr int min_winograd_rows = 16;  // fewer wait for memory

inline void prepare_for_winograd(const float* values, int count, PreparedRows row) {
    prepare_int16(values, count, row);
    const Words lane = lane_numbers();
    for (; count > 0; count -= chunk_values, row.data += row.chunk_stride) {
        auto& chunk = *reinterpret_cast<Int16Chunk*>(row.data);
        const unsigned length = int16_padded(smaller(count, chunk_values));
        Words sums{};
        for (unsigned first = 0; first < length; first += 2 * lanes) {
            const auto steps = load<Words>(chunk.levels + first);
            const Words early = ((lane % 2 == 0) & (2 * lane + first < length)) ? steps : Words{};
            sums += dot_halves(early, swap_lanes<1>(steps, LaneSequence()));
        }
        chunk.winograd_term = reduce(sums, [](Words left, Words right) { return left + right; });
    }
}

// One chunk of a tile.
class WinogradChunk {
public:
    TARUCA_INLINE WinogradChunk(Tile chunk, int length) : chunk_(chunk), steps_(int16_padded(length) / 2) {
        for (int64_t step = 0; step < steps_; step += 2) {
            TARUCA_UNROLL for (int vector = 0; vector < winograd_vectors; ++vector) column_terms_[vector] +=
                dot_halves(levels(step, vector), levels(step + 1, vector));
        }
    }

    // Adds it to `sums`, [rows][tile_columns].
    template <int rows>
    TARUCA_INLINE void multiply(const Int16Chunk* inputs, float* sums, Prefetcher& prefetcher) const {
        Words totals[rows][tile_vectors] = {};
        _Pragma("GCC unroll 1") for (int64_t first = 0; first < steps_; first += int16_multiple / 2) {
            prefetcher.advance();
            TARUCA_UNROLL for (int step = 0; step < int16_multiple / 2; step += 2)
                add_steps(inputs, first, step, totals);
        }
        TARUCA_UNROLL for (int row = 0; row < rows; ++row) {
            TARUCA_UNROLL for (int vector = 0; vector < tile_vectors; ++vector) {
                Words total = totals[row][vector];
                pin(total);
                if (vector < winograd_vectors) total -= column_terms_[vector] + inputs[row].winograd_term;
                add_int16_chunk(to_floats(total), strip(vector), inputs[row],
                                sums + row * tile_columns + vector * lanes);
            }
        }
    }

private:
    TARUCA_INLINE const std::byte* strip(int vector) const {
        return chunk_.first_strip + vector * chunk_.strip_stride;
    }
    TARUCA_INLINE Words levels(int64_t step, int vector) const {
        return load<Words>(strip(vector) + (1 + step) * vector_bytes);
    }
    TARUCA_INLINE static Words add_halves(Words left, Words right) {
        return as<Words>(as<Shorts>(left) + as<Shorts>(right));
    }

    // Steps first + step and the next.
    template <int rows>
    TARUCA_INLINE void add_steps(const Int16Chunk* inputs, int64_t first, int step,
                                 Words (&totals)[rows][tile_vectors]) const {
        Words weights_a[tile_vectors];
        Words weights_b[tile_vectors];
        TARUCA_UNROLL for (int vector = 0; vector < tile_vectors; ++vector) {
            pin(weights_a[vector] = levels(first + step, vector));
            pin(weights_b[vector] = levels(first + step + 1, vector));
        }
        TARUCA_UNROLL for (int row = 0; row < rows; ++row) {
            const auto* own =
                reinterpret_cast<const std::byte*>(inputs->levels + 2 * first) + row * sizeof *inputs;
            const Words a = broadcast_word(load<uint32_t>(own + 4 * step));
            const Words b = broadcast_word(load<uint32_t>(own + 4 * step + 4));
            const auto add = [&](int vector, Words left, Words right) TARUCA_INLINE_LAMBDA {
                pin(totals[row][vector] = add_dot_halves(totals[row][vector], left, right));
            };
            add(winograd_vectors, weights_a[winograd_vectors], a);
            TARUCA_UNROLL for (int vector = 0; vector < winograd_vectors; ++vector)
                add(vector, add_halves(weights_a[vector], b), add_halves(weights_b[vector], a));
            add(winograd_vectors, weights_b[winograd_vectors], b);
        }
    }

    Tile chunk_;
    int steps_;
    Words column_terms_[winograd_vectors] = {};
};

inline void multiply_by_winograd(const TileMatmul& given) {
    if (given.rows < min_winograd_rows || given.tile.strip_stride == 0) return multiply_int16_tile(given);
    const TileMatmul matmul = given;
    const int passes = (matmul.rows + max_winograd_rows - 1) / max_winograd_rows;
    Tile packed = matmul.tile;
    const std::byte* prepared = matmul.prepared.data;
    for (int left = matmul.inputs; left > 0; left -= chunk_values) {
        const WinogradChunk chunk(packed, smaller(left, chunk_values));
        Prefetcher prefetcher(packed, int16_chunk_bytes, chunk_values / int16_multiple, passes, false);
        for_each_run<max_winograd_rows>(matmul.rows, [&]<int rows>(int first) TARUCA_INLINE_LAMBDA {
            chunk.multiply<rows>(reinterpret_cast<const Int16Chunk*>(prepared) + first,
                                 matmul.sums + first * tile_columns, prefetcher);
        });
        packed.first_strip += int16_chunk_bytes;
        prepared += matmul.prepared.chunk_stride;
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
