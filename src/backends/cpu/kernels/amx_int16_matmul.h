#pragma once

#include "backends/cpu/kernels/amx_pipeline.h"
#include "backends/cpu/kernels/int16_matmul.h"

// The matmul of 16-bit integers on TileRegisters, as four products of bytes. Their sum is exact, so the bits
// are those of the vector kernel.
namespace taruca::cpu::TARUCA_ISA {

constexpr int min_int16_amx_rows = 3 * square_rows;  // fewer do not repay the making of digits

class Int16Squares {
public:
    static constexpr int vectors = tile_vectors;

    explicit Int16Squares(float* sums) : sums_(sums) {}

    // A quarter's levels i and i + 32 lie side by side, in weights as in rows.
    void take(Tile chunk, const std::byte* prepared) {
        chunk_ = chunk;
        inputs_ = reinterpret_cast<const Int16Chunk*>(prepared);
        for (int vector = 0; vector < vectors; ++vector) {
            for (int step = 0; step < chunk_steps; ++step) {
                const std::byte* pairs =
                    strip(vector) + (1 + step + step / quarter_steps * quarter_steps) * vector_bytes;
                split_digits(load<Shorts>(pairs), load<Shorts>(pairs + quarter_steps * vector_bytes),
                             digits_[vector][0][step], digits_[vector][1][step]);
            }
        }
    }

    TARUCA_INLINE void stage(int row, int buffer, int place) {
        const int16_t* levels = inputs_[row].levels;
        TARUCA_UNROLL for (int quarter = 0; quarter < square_quarters; ++quarter, levels += quarter_values) {
            split_digits(load<Shorts>(levels), load<Shorts>(levels + quarter_values / 2),
                         rows_[buffer][0][quarter][place], rows_[buffer][1][quarter][place]);
        }
        prefetch_row(inputs_ + row + 1);
    }

    // Register i has the products that are worth 256^i.
    template <int parity, int quarter>
    TARUCA_INLINE void multiply(TileRegisters& tiles, int buffer, int vector, int /*first_row*/) {
        if (quarter == 0) unrolled<3>([&]<int sums>() TARUCA_INLINE_LAMBDA { tiles.zero<sums>(); });
        unrolled<4>([&]<int product>() TARUCA_INLINE_LAMBDA {
            constexpr int input = product / 2;
            constexpr int weight = product % 2;
            if (weight == 0) tiles.load<4 + input>(rows_[buffer][input][quarter], vector_bytes);
            if (input == 0)
                tiles.load<6 + weight>(&digits_[vector][weight][quarter * quarter_steps], vector_bytes);
            tiles.multiply<input + weight, 4 + input, 6 + weight>();
            if (quarter == square_quarters - 1 && product != 1)
                tiles.store<input + weight>(products_[parity][input + weight], vector_bytes);
        });
    }

    // A quarter of a square's rows, from `place` on, but for so many that are `done`.
    TARUCA_INLINE void finish(int parity, int place, int vector, int first_row, int done) {
        const auto& products = products_[parity];
        const std::byte* const scales = strip(vector);
        const Int16Chunk* const inputs = inputs_ + first_row;
        float* const sums = sums_ + first_row * tile_columns + vector * lanes;
        TARUCA_UNROLL for (int row = 0; row < quarter_rows; ++row) {
            const Words total =
                products[0][place + row] + (products[1][place + row] << 8) + (products[2][place + row] << 16);
            if (row >= done)
                add_int16_chunk(to_floats(total), scales, inputs[row], sums + row * tile_columns);
        }
    }

private:
    const std::byte* strip(int vector) const { return chunk_.first_strip + vector * chunk_.strip_stride; }

    Words digits_[vectors][2][chunk_steps];
    Words rows_[2][2][square_quarters][square_rows];
    Words products_[2][3][square_rows];
    float* sums_;
    Tile chunk_{};
    const Int16Chunk* inputs_ = nullptr;
};

// For the whole chunks of a whole tile, and 16 rows or more.
inline void multiply_int16_squares(const TileMatmul& matmul) {
    static constexpr TileRegisters::Shapes shapes = tile_shapes(quarter_values);
    TileRegisters tiles(shapes);
    Int16Squares squares(matmul.sums);
    Tile packed = matmul.tile;
    const std::byte* prepared = matmul.prepared.data;
    for (int left = matmul.inputs; left >= chunk_values; left -= chunk_values) {
        Prefetcher prefetcher = prefetcher_for_squares(packed, int16_chunk_bytes, matmul.rows);
        squares.take(packed, prepared);
        multiply_squares(squares, tiles, matmul.rows, prefetcher);
        packed.first_strip += int16_chunk_bytes;
        prepared += matmul.prepared.chunk_stride;
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
