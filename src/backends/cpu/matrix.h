#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/packing.h"
#include "tensor/tensor.h"

namespace taruca {
class DirectReads;
}

namespace taruca::cpu {

// A matrix in the layout of packing.h. The last tile of each expert is padded with zero rows.
struct Matrix {
    // What one NUMA node holds: the same run of each expert's tiles.
    struct Shard {
        int first_tile;
        int tiles;
        int64_t strip_stride;
        std::byte* data = nullptr;  // set once loaded

        int64_t bytes() const { return strip_stride * tile_vectors; }
    };

    // With `slots`, it has room for only so many of its experts.
    Matrix(const Tensor& tensor, const Kernels& all_kernels, int nodes = 1, std::optional<int> slots = {});

    // `index` counts the strips of one expert.
    std::byte* strip(int64_t slot, int index) const {
        const int tile = index / tile_vectors;
        const Shard& shard = shard_of(tile);
        return shard.data + index % tile_vectors * shard.strip_stride +
               (slot * shard.tiles + tile - shard.first_tile) * strip_bytes;
    }
    // From a strip on, which starts a tile unless it is `alone`.
    Tile tile(int expert, int index, bool alone) const {
        return {strip(slot_of != nullptr ? slot_of[expert] : expert, index),
                alone ? 0 : shard_of(index / tile_vectors).strip_stride};
    }
    const Shard& shard_of(int tile) const { return shards[((tile + 1) * shards.size() - 1) / tiles]; }

    MatmulKernels kernels;
    int inputs;
    int outputs;
    int experts;
    int tiles;
    int strip_columns;
    int64_t strip_bytes;
    std::vector<Shard> shards;
    const int* slot_of = nullptr;  // by expert, if it has room for only some
};

// Some of one expert's tiles: what one read brings.
struct Piece {
    const Tensor* tensor;
    const Matrix* matrix;
    int expert;
    int slot;
    int first_tile;
    int tiles;

    int64_t staging_bytes() const {
        return int64_t{tiles} * tile_vectors * matrix->strip_columns * tensor->row_bytes();
    }
    int64_t first_output() const { return int64_t{first_tile} * tile_vectors * matrix->strip_columns; }
    int64_t first_row() const { return int64_t{expert} * matrix->outputs + first_output(); }

    // Reads it into `staging`, and packs it from there.
    void load(std::span<std::byte> staging) const;
    void load(DirectReads& reads) const;
};

// Large enough for a disk's full rate, and small enough that an expert's pieces are in flight together.
constexpr int64_t direct_piece_bytes = 3 << 19;

// An expert's pieces, of about equal size. None is over `max_bytes`, unless one tile is.
std::vector<Piece> cut_into_pieces(const Tensor& tensor, const Matrix& matrix, int expert, int slot,
                                   int64_t max_bytes);

}  // namespace taruca::cpu
