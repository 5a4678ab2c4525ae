#pragma once

#include "backends/cpu/kernels/register_tile.h"

// A quantized matmul's integer sums on TileRegisters, 16 rows at a time. Taking a sum out of those costs more
// than a multiply, so sub-scales go into the weights, which then have two digits, and a whole block adds up
// there.
namespace taruca::cpu::TARUCA_ISA {

constexpr int matrix_unit_rows = 16;

template <Arithmetic arithmetic>
struct SignedPanel {
    static constexpr int digits = arithmetic.has_sub_scales ? 2 : 1;
    static constexpr int planes = tile_vectors * digits;

    Words steps[chunk_steps][planes];  // sub_scale * level = 256 * digit 1 + digit 0

    SignedPanel(const Panel<arithmetic>& panel, const ChunkScales<arithmetic>& scales, int length) {
        for (int step = 0; step < length / step_values; ++step) {
            TARUCA_UNROLL for (int vector = 0; vector < tile_vectors; ++vector) {
                const Words biased = panel.steps[step][vector][0];
                if constexpr (digits == 1) {
                    steps[step][vector] =
                        as<Words>(as<Bytes>(biased) - static_cast<uint8_t>(arithmetic.bias));
                } else {
                    const Words scale =
                        scales.sub_scales[step * step_values / arithmetic.sub_block_values][vector];
                    const auto factor = as<Shorts>((scale & 0xFFFF) | scale << 16);
                    constexpr auto bias = static_cast<uint16_t>(arithmetic.bias);
                    const Shorts even = ((as<Shorts>(biased) & 0xFF) - bias) * factor;
                    const Shorts odd = ((as<Shorts>(biased) >> 8) - bias) * factor;
                    steps[step][2 * vector] = as<Words>((even & 0xFF) | odd << 8);
                    steps[step][2 * vector + 1] = as<Words>((even + 128) >> 8 | ((odd + 128) & 0xFF00));
                }
            }
        }
    }
};

// Registers 0 to 3 hold sums, 4 inputs, and 5 to 7 take turns to hold weights.
constexpr TileRegisters::Shapes tile_shapes(int depth) {
    TileRegisters::Shapes shapes;
    for (int tile = 0; tile < 8; ++tile) {
        shapes.row_bytes[tile] = tile == 4 ? depth : vector_bytes;
        shapes.rows[tile] = tile <= 4 ? matrix_unit_rows : depth / step_values;
    }
    return shapes;
}

// Calls action.template operator()<tile>() for each register of sums.
TARUCA_INLINE void for_each_sums(const auto& action) {
    [&]<int... tile>(std::integer_sequence<int, tile...>) TARUCA_INLINE_LAMBDA {
        (action.template operator()<tile>(), ...);
    }(std::make_integer_sequence<int, 4>());
}

// `rows` is a multiple of matrix_unit_rows.
template <Arithmetic arithmetic>
[[gnu::noinline]] void multiply_on_matrix_unit(const Panel<arithmetic>& panel,
                                               ChunkScales<arithmetic>& scales, int length,
                                               const InputChunk<arithmetic>* inputs, int rows, float* sums,
                                               Prefetcher& prefetcher) {
    using Weights = SignedPanel<arithmetic>;
    using Part = RegisterTile<arithmetic, max_quantized_rows, tile_vectors>;
    constexpr int depth = smaller(arithmetic.block_values, 64);
    constexpr int block_steps = arithmetic.block_values / step_values;
    static constexpr TileRegisters::Shapes shapes = tile_shapes(depth);
    const Weights weights(panel, scales, length);
    TileRegisters tiles(shapes);
    Words products[matrix_unit_rows][Weights::planes];

    const auto multiply_block = [&](int block, int plane) TARUCA_INLINE_LAMBDA {
        for_each_sums([&]<int tile>() TARUCA_INLINE_LAMBDA { tiles.zero<tile>(); });
        for (int step = block * block_steps; step < (block + 1) * block_steps; step += depth / step_values) {
            tiles.load<4>(inputs->steps + step, sizeof *inputs);
            for_each_sums([&]<int tile>() TARUCA_INLINE_LAMBDA {
                tiles.load<5 + tile % 3>(&weights.steps[step][plane + tile], sizeof weights.steps[0]);
                tiles.multiply<tile, 4, 5 + tile % 3>();
            });
        }
        for_each_sums([&]<int tile>() TARUCA_INLINE_LAMBDA {
            tiles.store<tile>(&products[0][plane + tile], sizeof products[0]);
        });
    };
    for (; rows > 0;
         rows -= matrix_unit_rows, inputs += matrix_unit_rows, sums += matrix_unit_rows * tile_columns) {
        for (int block = 0; block < length / arithmetic.block_values; ++block) {
            for (int plane = 0; plane < Weights::planes; plane += 4) multiply_block(block, plane);
            for (int first = 0; first < matrix_unit_rows; first += max_quantized_rows) {
                for (int done = 0; done < arithmetic.block_values; done += arithmetic.group_values())
                    prefetcher.advance();
                typename Part::Totals totals;
                Part::each([&](int row, int vector) TARUCA_INLINE_LAMBDA {
                    const Words* digits = &products[first + row][vector * Weights::digits];
                    totals[row][vector] = Weights::digits == 1 ? digits[0] : digits[0] + (digits[1] << 8);
                });
                Part(scales, inputs + first, 0).add_block(block, totals, sums + first * tile_columns);
            }
        }
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
