#pragma once

#include "backends/cpu/kernels/amx_pipeline.h"
#include "backends/cpu/kernels/register_tile.h"

// A quantized matmul on TileRegisters. Taking a sum out of those costs more than a multiply, so sub-scales go
// into the weights, which then have two digits, and a whole block adds up there.
namespace taruca::cpu::TARUCA_ISA {

// Small unsigned levels can be multiplied by three bits of a sub-scale without leaving their bytes.
constexpr int low_digit_bits(const Scheme& scheme) {
    const bool small_levels = scheme.levels == nullptr && scheme.zero == 0 && scheme.code_bits <= 4;
    const bool small_scales = scheme.sub_scale_levels == nullptr && scheme.sub_scale_base == 0 &&
                              scheme.sub_scale_step == 1 && scheme.sub_scale_bits <= 6;
    return scheme.has_sub_scales() && !scheme.has_codebook() && small_levels && small_scales ? 3 : 8;
}

// Fewer rows do not repay the making of digits, or save too few multiplies for each sum that is stored.
constexpr int min_amx_rows(const Scheme& scheme) {
    if (!scheme.has_sub_scales()) return 3 * square_rows;
    return low_digit_bits(scheme) == 3 ? square_rows : 24;
}

template <Arithmetic arithmetic, int low_bits>
class QuantizedSquares {
public:
    // More would not stay in the first-level cache beside the rows.
    static constexpr int vectors = 2;
    static constexpr int depth = smaller(arithmetic.block_values, quarter_values);

    QuantizedSquares(ChunkScales<arithmetic>& scales, float* sums) : scales_(scales), sums_(sums) {}

    // `weights` is a Panel or a PackedChunk.
    TARUCA_INLINE void take(const auto& weights, int first_vector, const std::byte* prepared) {
        first_vector_ = first_vector;
        inputs_ = reinterpret_cast<const InputChunk<arithmetic>*>(prepared);
        _Pragma("GCC unroll 1") for (int index = 0; index < vectors * groups; ++index) {
            const int vector = index % vectors;
            const int group = index / vectors;
            Words levels[group_steps];
            TARUCA_UNROLL for (int step = 0; step < group_steps; ++step) levels[step] =
                weights.levels(group, step, first_vector + vector, 0);
            write_digits(levels, group, vector);
        }
    }

    TARUCA_INLINE void stage(int row, int /*buffer*/, int /*place*/) { prefetch_row(inputs_ + row); }

    // Blocks take turns with two sets of sums, since a register is not free until it has been stored.
    template <int parity, int quarter>
    TARUCA_INLINE void multiply(TileRegisters& tiles, int /*buffer*/, int vector, int first_row) {
        unrolled<quarter_values / depth>([&]<int part>() TARUCA_INLINE_LAMBDA {
            constexpr int first = quarter * quarter_values + part * depth;
            constexpr int block = first / arithmetic.block_values;
            constexpr int turn = first / depth % 2;
            tiles.load<4 + turn>(inputs_[first_row].steps + first / step_values, sizeof *inputs_);
            unrolled<digits>([&]<int digit>() TARUCA_INLINE_LAMBDA {
                constexpr int sums = (parity * blocks + block) % 2 * 2 + digit;
                constexpr int weights = 6 + (digits == 1 ? turn : digit);
                if (first % arithmetic.block_values == 0) tiles.zero<sums>();
                tiles.load<weights>(&digits_[vector][digit][first / step_values], vector_bytes);
                tiles.multiply<sums, 4 + turn, weights>();
                if ((first + depth) % arithmetic.block_values == 0)
                    tiles.store<sums>(products_[parity][block][digit], vector_bytes);
            });
        });
    }

    // A quarter of a square's rows, from `place` on, but for so many that are `done`.
    TARUCA_INLINE void finish(int parity, int place, int vector, int first_row, int done) {
        const RegisterTile<arithmetic, quarter_rows, 1> part(scales_, inputs_ + first_row,
                                                             first_vector_ + vector);
        float* const own = sums_ + first_row * tile_columns + (first_vector_ + vector) * lanes;
        Floats sums[quarter_rows];
        TARUCA_UNROLL for (int row = 0; row < quarter_rows; ++row) sums[row] =
            load<Floats>(own + row * tile_columns);
        TARUCA_UNROLL for (int block = 0; block < blocks; ++block) {
            TARUCA_UNROLL for (int row = 0; row < quarter_rows; ++row) {
                Words total = products_[parity][block][0][place + row];
                if constexpr (digits == 2) total += products_[parity][block][1][place + row] << low_bits;
                sums[row] = part.with_block(block, row, 0, total, sums[row]);
            }
        }
        TARUCA_UNROLL for (int row = 0; row < quarter_rows; ++row) {
            if (row >= done) store(own + row * tile_columns, sums[row]);
        }
    }

private:
    static constexpr int digits = arithmetic.has_sub_scales ? 2 : 1;
    static constexpr int blocks = arithmetic.blocks_in_chunk();
    static constexpr int group_steps = arithmetic.group_steps();
    static constexpr int groups = chunk_steps / group_steps;

    TARUCA_INLINE void write_digits(const Words (&levels)[group_steps], int group, int vector) {
        constexpr int sub_block_steps = smaller(arithmetic.sub_block_values / step_values, group_steps);
        Words* const low = digits_[vector][0] + group * group_steps;
        Words* const high = digits_[vector][digits - 1] + group * group_steps;
        Shorts factor{};
        TARUCA_UNROLL for (int step = 0; step < group_steps; ++step) {
            if (digits == 2 && step % sub_block_steps == 0) {
                const int sub_block =
                    (group * group_steps + step) * step_values / arithmetic.sub_block_values;
                const Words scale = scales_.sub_scales[sub_block][first_vector_ + vector];
                factor = as<Shorts>((scale & 0xFFFF) | scale << 16);
            }
            const auto pairs = as<Shorts>(levels[step]);
            if constexpr (digits == 1) {
                low[step] = as<Words>(as<Bytes>(pairs) - static_cast<uint8_t>(arithmetic.bias));
            } else if constexpr (low_bits == 3) {
                low[step] = as<Words>(pairs * (factor & 7));
                high[step] = as<Words>(pairs * (factor >> 3));
            } else {
                constexpr auto bias = static_cast<uint16_t>(arithmetic.bias);
                split_digits(((pairs & 0xFF) - bias) * factor, ((pairs >> 8) - bias) * factor, low[step],
                             high[step]);
            }
        }
    }

    Words digits_[vectors][digits][chunk_steps];  // sub_scale * level = digit 0 + (digit 1 << low_bits)
    Words products_[2][blocks][digits][square_rows];
    ChunkScales<arithmetic>& scales_;
    float* sums_;
    const InputChunk<arithmetic>* inputs_ = nullptr;
    int first_vector_ = 0;
};

// For the whole chunks of a whole tile, and 16 rows or more.
template <TensorType type>
[[gnu::noinline]] void multiply_quantized_squares(const TileMatmul& matmul) {
    using Chunk = PackedChunk<type>;
    using Squares = QuantizedSquares<Chunk::arithmetic, low_digit_bits(Chunk::scheme)>;
    static constexpr TileRegisters::Shapes shapes = tile_shapes(Squares::depth);
    TileRegisters tiles(shapes);
    ChunkScales<Chunk::arithmetic> scales;
    Squares squares(scales, matmul.sums);
    Tile packed = matmul.tile;
    const std::byte* prepared = matmul.prepared.data;
    for (int left = matmul.inputs; left >= chunk_values; left -= chunk_values) {
        Prefetcher prefetcher = prefetcher_for_squares(packed, Chunk::bytes, matmul.rows);
        const auto multiply = [&](const auto& weights) TARUCA_INLINE_LAMBDA {
            _Pragma("GCC unroll 1") for (int vector = 0; vector < tile_vectors; vector += Squares::vectors) {
                squares.take(weights, vector, prepared);
                multiply_squares(squares, tiles, matmul.rows, prefetcher);
            }
        };
        const Chunk chunk(packed);
        chunk.unpack_scales(chunk_values, scales);
        if constexpr (Chunk::unpacks_by_step) {
            multiply(chunk);
        } else {
            Panel<Chunk::arithmetic> panel;
            chunk.unpack_levels(chunk_values, panel);
            multiply(panel);
        }
        packed.first_strip += Chunk::bytes;
        prepared += matmul.prepared.chunk_stride;
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
