#pragma once

#include "backends/cpu/kernels/prefetcher.h"
#include "backends/cpu/kernels/quantized_inputs.h"
#include "backends/cpu/kernels/unpack.h"

// The core of the one matmul of all quantized types. For each block in order, an output does
//
//     sum = fma(fma(offset, B, scale * A), input scale, sum)
//
// where A = sum(sub_scale * level * input) and B = sum(sub_offset * input) are exact integers. That is
// the same for any number of rows, so a row's result does not depend on its company.
namespace taruca::cpu::TARUCA_ISA {

constexpr int max_quantized_rows = 4;

// Reading a chunk's scales all at once would wait for its last bytes, with no more on their way.
template <class Weights>
concept unpacks_scales_late = Weights::arithmetic.blocks_in_chunk() > 1;

// Sums for `rows` rows and `vectors` of a tile's vectors, which stay in registers.
template <Arithmetic arithmetic, int rows, int vectors>
class RegisterTile {
public:
    using Totals = Words[rows][vectors];

    TARUCA_INLINE RegisterTile(ChunkScales<arithmetic>& scales, const InputChunk<arithmetic>* inputs,
                               int first_vector)
        : scales_(scales), inputs_(inputs), first_vector_(first_vector) {}

    // Adds one chunk to `sums`, [rows][tile_columns].
    template <class Weights>
    TARUCA_INLINE void multiply(const Weights& weights, int length, float* sums, Prefetcher& prefetcher) {
        constexpr int groups_in_block = arithmetic.block_values / arithmetic.group_values();
        const int blocks = arithmetic.blocks_in_chunk() == 1 ? 1 : length / arithmetic.block_values;
        for (int block = 0; block < blocks; ++block) {
            if constexpr (unpacks_scales_late<Weights>) {
                TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector)
                    weights.unpack_block_scales(block, first_vector_ + vector, scales_);
            }
            Totals totals = {};
            _Pragma("GCC unroll 1") for (int group = block * groups_in_block;
                                         group < (block + 1) * groups_in_block; ++group) {
                prefetcher.advance();
                TARUCA_UNROLL for (int step = 0; step < group_steps; step += arithmetic.run_steps) {
                    add_run(weights, group, step, totals);
                }
            }
            add_block(block, totals, sums);
        }
    }

    TARUCA_INLINE void add_block(int block, const Totals& totals, float* __restrict sums) const {
        Floats* const own = reinterpret_cast<Floats*>(sums) + first_vector_;
        each([&](int row, int vector) TARUCA_INLINE_LAMBDA {
            Floats& sum = own[row * tile_vectors + vector];
            sum = with_block(block, row, vector, totals[row][vector], sum);
        });
    }

    TARUCA_INLINE Floats with_block(int block, int row, int vector, Words total, Floats sum) const {
        Floats term = to_floats(total) * scales_.scales[block][first_vector_ + vector];
        if constexpr (arithmetic.has_offset) {
            term = multiply_add(offset_multiplier(block, row, vector),
                                scales_.offsets[block][first_vector_ + vector], term);
        }
        return multiply_add(term, broadcast(inputs_[row].scales[block]), sum);
    }

    template <class Action>
    TARUCA_INLINE static void each(const Action& action) {
        TARUCA_UNROLL for (int row = 0; row < rows; ++row) {
            TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) action(row, vector);
        }
    }

private:
    static constexpr bool narrow = arithmetic.narrow();
    static constexpr int group_steps = arithmetic.group_steps();
    static constexpr int sub_blocks = arithmetic.sub_blocks_in_chunk();

    template <class Weights>
    TARUCA_INLINE void add_steps(const Weights& weights, int group, int first_step, Totals& sums) const {
        TARUCA_UNROLL for (int index = 0; index < arithmetic.run_steps * arithmetic.planes; ++index) {
            const int step = first_step + index / arithmetic.planes;
            const int plane = index % arithmetic.planes;
            Words levels[vectors];
            TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
                levels[vector] = weights.levels(group, step, first_vector_ + vector, plane);
                // Or g++ loads them again for each row, to keep totals in their registers.
                if (rows > 1 && !narrow_sums) pin(levels[vector]);
            }
            each([&](int row, int vector) TARUCA_INLINE_LAMBDA {
                const uint32_t input = (inputs_[row].steps + group * group_steps)[plane * chunk_steps + step];
                sums[row][vector] =
                    add_step<arithmetic>(sums[row][vector], levels[vector], broadcast_word(input));
                pin(sums[row][vector]);
            });
        }
    }

    template <class Weights>
    TARUCA_INLINE void add_run(const Weights& weights, int group, int first_step, Totals& totals) const {
        const int run = group * (group_steps / arithmetic.run_steps) + first_step / arithmetic.run_steps;
        Totals sums = {};
        if constexpr (arithmetic.bias != 0) {
            each([&](int row, int vector)
                     TARUCA_INLINE_LAMBDA { sums[row][vector] = broadcast_word(inputs_[row].starts[run]); });
        }
        if constexpr (requires { weights.add_products(inputs_, 0, sums); }) {
            weights.add_products(inputs_, group * group_steps + first_step, sums);
        } else {
            add_steps(weights, group, first_step, sums);
        }
        each([&](int row, int vector) TARUCA_INLINE_LAMBDA {
            totals[row][vector] +=
                scale_sums<narrow>(sums[row][vector], sub_scale(group, first_step, vector));
        });
    }

    TARUCA_INLINE Words sub_scale(int group, int step, int vector) const {
        if (!arithmetic.has_sub_scales) return as_factor<narrow>(1);
        const int sub_block = group * (arithmetic.group_values() / arithmetic.sub_block_values) +
                              step * step_values / arithmetic.sub_block_values;
        return scales_.sub_scales[sub_block][first_vector_ + vector];
    }

    TARUCA_INLINE Floats offset_multiplier(int block, int row, int vector) const {
        if (!arithmetic.has_sub_scales) return broadcast(inputs_[row].totals[block]);
        Words total{};
        TARUCA_UNROLL for (int pair = 0; pair < sub_blocks / 2; ++pair) {
            total = add_dot_halves(total, scales_.sub_offset_pairs[pair][first_vector_ + vector],
                                   broadcast_word(load<uint32_t>(&inputs_[row].totals[2 * pair])));
        }
        return to_floats(total);
    }

    ChunkScales<arithmetic>& scales_;
    const InputChunk<arithmetic>* inputs_;
    int first_vector_;
};

}  // namespace taruca::cpu::TARUCA_ISA
