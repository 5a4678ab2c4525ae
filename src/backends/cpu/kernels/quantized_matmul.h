#pragma once

#include "backends/cpu/kernels/register_tile.h"

#ifdef TARUCA_ISA_neon
#include "backends/cpu/kernels/i8mm_matmul.h"
#endif

// Walks a tile of quantized weights, and chooses how each chunk meets the rows.
namespace taruca::cpu::TARUCA_ISA {

// As many of a tile's vectors as leave half of the registers free.
constexpr int vectors_at_once(int rows) {
    int vectors = tile_vectors;
    while (vectors > 1 && rows * vectors > vector_registers / 2) vectors /= 2;
    return vectors;
}

// `weights` is a Panel or a PackedChunk.
template <Arithmetic arithmetic, int max_rows, class Weights>
[[gnu::noinline]] void multiply_chunk(const Weights& weights, ChunkScales<arithmetic>& scales, int length,
                                      const InputChunk<arithmetic>* inputs, int row_count, float* sums,
                                      Prefetcher prefetcher) {
    for_each_run<max_rows>(row_count, [&]<int rows>(int first) TARUCA_INLINE_LAMBDA {
        constexpr int vectors = vectors_at_once(rows);
        _Pragma("GCC unroll 1") for (int vector = 0; vector < tile_vectors; vector += vectors) {
            RegisterTile<arithmetic, rows, vectors>(scales, inputs + first, vector)
                .multiply(weights, length, sums + first * tile_columns, prefetcher);
        }
    });
}

// For the first strip alone.
template <Arithmetic arithmetic>
[[gnu::noinline]] void multiply_strip_chunk(const Panel<arithmetic>& panel, ChunkScales<arithmetic>& scales,
                                            int length, const InputChunk<arithmetic>* inputs, int rows,
                                            float* sums, Prefetcher prefetcher) {
    for (int row = 0; row < rows; ++row) {
        RegisterTile<arithmetic, 1, 1>(scales, inputs + row, 0)
            .multiply(panel, length, sums + row * tile_columns, prefetcher);
    }
}

// Up to here, unpacking in registers for each pass is quicker than filling a panel once.
template <class Chunk>
constexpr int most_direct_rows() {
    if (!Chunk::unpacks_by_step) return 0;
    // Code for several rows takes long to compile, so the later and rarer formats go without.
    constexpr Scheme scheme = Chunk::scheme;
    const bool has_middling_blocks = scheme.block_values == 64 || scheme.block_values == 128;
    if (scheme.shift != 0 || (scheme.code_bits != 4 && (has_middling_blocks || scheme.has_zero_points)))
        return 1;
    if (vector_bytes == 64) return scheme.code_bits % 4 == 0 && scheme.levels == nullptr ? 40 : 12;
    if (Chunk::arithmetic.planes == 2 || Chunk::scheme.code_bits == 8) return 4;
    return Chunk::scheme.code_bits == 4 ? 8 : 1;
}

template <TensorType type>
[[gnu::noinline]] void multiply_quantized(const TileMatmul& matmul, [[maybe_unused]] bool has_i8mm) {
    using Chunk = PackedChunk<type>;
    constexpr Arithmetic arithmetic = Chunk::arithmetic;
    constexpr int max_direct_rows = most_direct_rows<Chunk>();
    // Three rows leave registers for their totals. With offsets to apply, a fourth row is worth more.
    constexpr int max_panel_rows = vector_bytes == 64 && !arithmetic.has_offset ? 3 : max_quantized_rows;
    constexpr int groups = chunk_values / arithmetic.group_values();
    const bool one_strip = matmul.tile.strip_stride == 0;
    const bool direct = matmul.rows <= max_direct_rows && !one_strip;
    const int rows_at_once = direct ? max_quantized_rows : max_panel_rows;
    const int passes = one_strip ? matmul.rows
                                 : (matmul.rows + rows_at_once - 1) / rows_at_once *
                                       (tile_vectors / vectors_at_once(smaller(matmul.rows, rows_at_once)));

    ChunkScales<arithmetic> scales;
    Panel<arithmetic> panel;
    Tile packed = matmul.tile;
    const std::byte* prepared = matmul.prepared.data;
    for (int left = matmul.inputs; left > 0; left -= chunk_values) {
        const int length = smaller(left, chunk_values);
        const Chunk chunk(packed);
        const auto* inputs = reinterpret_cast<const InputChunk<arithmetic>*>(prepared);
        Prefetcher prefetcher(packed, Chunk::bytes, groups, passes, direct);
        packed.first_strip += Chunk::bytes;
        prepared += matmul.prepared.chunk_stride;

        if (!direct || !unpacks_scales_late<Chunk>) chunk.unpack_scales(length, scales);
        if constexpr (max_direct_rows > 0) {
            if (direct) {
                multiply_chunk<arithmetic, smaller(max_direct_rows, max_quantized_rows)>(
                    chunk, scales, length, inputs, matmul.rows, matmul.sums, prefetcher);
                continue;
            }
        }
        chunk.unpack_levels(length, panel);
        int done = 0;
#ifdef TARUCA_ISA_neon
        if constexpr (arithmetic.block_values >= 32) {
            if (has_i8mm && !one_strip) done = matmul.rows / matrix_unit_rows * matrix_unit_rows;
            if (done > 0)
                multiply_on_matrix_unit(panel, scales, length, inputs, done, matmul.sums, prefetcher);
        }
#endif
        const auto multiply = one_strip ? multiply_strip_chunk<arithmetic>
                                        : multiply_chunk<arithmetic, max_panel_rows, Panel<arithmetic>>;
        multiply(panel, scales, length, inputs + done, matmul.rows - done, matmul.sums + done * tile_columns,
                 prefetcher);
    }
}

// Embeddings are read from the same tiles, so that a tied matrix is held once.
template <TensorType type>
void read_quantized_column(const std::byte* strip, int inputs, int lane, float* values) {
    using Chunk = PackedChunk<type>;
    constexpr Arithmetic arithmetic = Chunk::arithmetic;

    ChunkScales<arithmetic> scales;
    Panel<arithmetic> panel;
    for (; inputs > 0; inputs -= chunk_values, strip += Chunk::bytes) {
        const int length = smaller(inputs, chunk_values);
        const Chunk chunk({strip, 0});
        chunk.unpack_scales(length, scales);
        chunk.unpack_levels(length, panel);
        for (int step = 0; step < length / step_values; ++step) {
            const int block = step * step_values / arithmetic.block_values;
            const int sub_block = step * step_values / arithmetic.sub_block_values;
            float scale = scales.scales[block][0][lane];
            float offset = arithmetic.has_offset ? scales.offsets[block][0][lane] : 0;
            if constexpr (arithmetic.has_sub_scales) {
                scale *= static_cast<int16_t>(scales.sub_scales[sub_block][0][lane]);
                if constexpr (arithmetic.has_offset) {
                    offset *=
                        (scales.sub_offset_pairs[sub_block / 2][0][lane] >> (sub_block % 2 * 16)) & 0xFFFF;
                }
            }
            uint32_t bytes = panel.steps[step][0][0][lane];
            if constexpr (arithmetic.planes == 2) bytes |= panel.steps[step][0][1][lane] << 8;
            for (int place = 0; place < step_values; ++place, bytes >>= 8) {
                *values++ = scale * static_cast<int8_t>(bytes - arithmetic.bias) + offset;
            }
        }
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
