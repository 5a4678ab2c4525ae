#pragma once

#include "backends/cpu/kernels/register_tile.h"

// A quantized matmul's integer sums with Arm's i8mm, which takes two rows, two columns and two steps at once.
namespace taruca::cpu::TARUCA_ISA {

constexpr int matrix_unit_rows = max_quantized_rows;

// Adds {row 0 . column 0, row 0 . column 1, row 1 . column 0, row 1 . column 1}. Each of those has 8 signed
// bytes.
TARUCA_INLINE Words dot_square(Words sums, Words rows, Words columns) {
    asm(".arch_extension i8mm\n\tsmmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(rows), "w"(columns));
    return sums;
}

template <Arithmetic arithmetic>
struct PairedPanel {
    Words columns[chunk_steps / 2][tile_vectors][2];  // by pair of steps and by pair of lanes

    PairedPanel(const Panel<arithmetic>& panel, int length) {
        for (int pair = 0; pair < length / step_values / 2; ++pair) {
            TARUCA_UNROLL for (int vector = 0; vector < tile_vectors; ++vector) {
                const Words early = panel.steps[2 * pair][vector][0];
                const Words late = panel.steps[2 * pair + 1][vector][0];
                columns[pair][vector][0] = __builtin_shufflevector(early, late, 0, 4, 1, 5);
                columns[pair][vector][1] = __builtin_shufflevector(early, late, 2, 6, 3, 7);
            }
        }
    }

    // RegisterTile calls this in place of its own steps.
    TARUCA_INLINE void add_products(const InputChunk<arithmetic>* inputs, int first_step,
                                    Words (&sums)[matrix_unit_rows][tile_vectors]) const {
        TARUCA_UNROLL for (int row = 0; row < matrix_unit_rows; row += 2) {
            Words squares[tile_vectors][2] = {};
            TARUCA_UNROLL for (int done = 0; done < arithmetic.run_steps; done += 2) {
                const auto both =
                    as<Words>(vcombine_u32(vld1_u32(inputs[row].steps + first_step + done),
                                           vld1_u32(inputs[row + 1].steps + first_step + done)));
                TARUCA_UNROLL for (int index = 0; index < 2 * tile_vectors; ++index) {
                    Words& square = squares[index / 2][index % 2];
                    square =
                        dot_square(square, both, (columns + first_step / 2)[done / 2][index / 2][index % 2]);
                    pin(square);
                }
            }
            TARUCA_UNROLL for (int vector = 0; vector < tile_vectors; ++vector) {
                sums[row][vector] +=
                    __builtin_shufflevector(squares[vector][0], squares[vector][1], 0, 1, 4, 5);
                sums[row + 1][vector] +=
                    __builtin_shufflevector(squares[vector][0], squares[vector][1], 2, 3, 6, 7);
            }
        }
    }
};

// `rows` is a multiple of matrix_unit_rows.
template <Arithmetic arithmetic>
[[gnu::noinline]] void multiply_on_matrix_unit(const Panel<arithmetic>& panel,
                                               ChunkScales<arithmetic>& scales, int length,
                                               const InputChunk<arithmetic>* inputs, int rows, float* sums,
                                               Prefetcher& prefetcher) {
    const PairedPanel<arithmetic> paired(panel, length);
    for (int first = 0; first < rows; first += matrix_unit_rows) {
        RegisterTile<arithmetic, matrix_unit_rows, tile_vectors>(scales, inputs + first, 0)
            .multiply(paired, length, sums + first * tile_columns, prefetcher);
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
