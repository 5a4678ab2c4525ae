#pragma once

#include "backends/cpu/kernels/register_tile.h"

// One row times a tile whose codebook is read by permutes. Its levels are multiplied as they are found.
namespace taruca::cpu::TARUCA_ISA {

template <TensorType type>
[[gnu::noinline]] void multiply_codebook_row(const TileMatmul& matmul) {
    using Chunk = PackedChunk<type>;
    constexpr Arithmetic arithmetic = Chunk::arithmetic;
    constexpr int groups = chunk_values / arithmetic.group_values();
    constexpr int run_steps = arithmetic.run_steps;
    constexpr int group_bytes = Chunk::bytes / groups;
    static_assert(arithmetic.run_values() == arithmetic.sub_block_values);

    ChunkScales<arithmetic> scales;
    Tile packed = matmul.tile;
    const std::byte* prepared = matmul.prepared.data;
    for (int left = matmul.inputs; left > 0; left -= chunk_values) {
        const Chunk chunk(packed);
        const auto& inputs = *reinterpret_cast<const InputChunk<arithmetic>*>(prepared);
        chunk.unpack_scales(chunk_values, scales);
        Words totals[1][tile_vectors] = {};
        _Pragma("GCC unroll 1") for (size_t group = 0; group < groups; ++group) {
            const std::byte* const ahead = packed.first_strip + Chunk::bytes + group * group_bytes;
            TARUCA_UNROLL for (int byte = 0; byte < group_bytes; byte += cache_line_bytes) {
                TARUCA_UNROLL for (int vector = 0; vector < tile_vectors; ++vector)
                    __builtin_prefetch(ahead + vector * packed.strip_stride + byte);
            }
            const uint32_t* const steps = inputs.steps + group * arithmetic.group_steps();
            Words sums[tile_vectors];
            const auto add = [&](int step, int vector, Words levels) TARUCA_INLINE_LAMBDA {
                const size_t run = group * (arithmetic.group_steps() / run_steps) + step / run_steps;
                if (step % run_steps == 0) sums[vector] = broadcast_word(inputs.starts[run]);
                sums[vector] = dot(sums[vector], levels, broadcast_word(steps[step]));
                if ((step + 1) % run_steps != 0) return;
                totals[0][vector] += sums[vector] * scales.sub_scales[run][vector];
                pin(totals[0][vector]);
            };
            PermutedLine<type>::for_each_step(chunk.lines_of(0, 0), packed.strip_stride, group, add);
        }
        RegisterTile<arithmetic, 1, tile_vectors>(scales, &inputs, 0).add_block(0, totals, matmul.sums);
        packed.first_strip += Chunk::bytes;
        prepared += matmul.prepared.chunk_stride;
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
