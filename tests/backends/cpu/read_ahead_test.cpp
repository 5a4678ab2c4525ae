#include "backends/cpu/read_ahead.h"

#include <gtest/gtest.h>

#include "backends/cpu/instruction_set.h"
#include "tools/cases/random_tensors.h"

namespace taruca::cpu {
namespace {

Matrix matrix_with_tiles(int tiles, int nodes, Arena& memory) {
    const Kernels& kernels = *usable_instruction_sets().front().kernels;
    Matrix matrix(RandomTensors().weights(TensorType::q8_0, {64, tiles * kernels.tile_columns}), kernels,
                  nodes);
    for (Matrix::Shard& shard : matrix.shards) shard.data = memory.take<std::byte>(shard.bytes());
    return matrix;
}

TEST(ReadAhead, ThreadsStartOnEqualRunsOfTilesNodeByNode) {
    Arena memory(1 << 20);
    const Matrix wide = matrix_with_tiles(8, 2, memory);
    const Matrix narrow = matrix_with_tiles(4, 2, memory);
    const auto readings = first_readings(std::vector{&wide, &narrow}, 4);
    // Each has three tiles, but a reading ends with its shard.
    for (int thread = 0; const auto& [tile, tiles] : {std::pair{0, 3}, {3, 1}, {4, 3}, {7, 1}}) {
        const Tile expected = wide.tile(0, tile * tile_vectors, false);
        EXPECT_EQ(readings[thread].start, expected.first_strip);
        EXPECT_EQ(readings[thread].stride, expected.strip_stride);
        EXPECT_EQ(readings[thread++].bytes, tiles * wide.strip_bytes);
    }
    EXPECT_EQ(first_readings(std::vector{&wide, &narrow}, 6)[2].start, narrow.strip(0, 0));
}

TEST(ReadAhead, ManyThreadsTakeAStripEachOrNothing) {
    Arena memory(1 << 20);
    const Matrix matrix = matrix_with_tiles(1, 1, memory);
    const auto readings = first_readings(std::vector{&matrix}, 8);
    for (int strip = 0; strip < tile_vectors; ++strip) {
        EXPECT_EQ(readings[2 * strip].start, matrix.strip(0, strip));
        EXPECT_EQ(readings[2 * strip].bytes, matrix.strip_bytes / 4);
        EXPECT_EQ(readings[2 * strip + 1].bytes, 0);
    }
}

}  // namespace
}  // namespace taruca::cpu
