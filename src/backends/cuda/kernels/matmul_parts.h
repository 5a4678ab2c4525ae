#pragma once

#include "backends/cuda/kernels/chunks.h"

// What the matmul kernels share: which items and weights a block has, and how they reach shared memory.
//
// A warp multiplies a pair of strips by eight items at a time. The pair is 16 outputs of one matrix, or in a
// gated matmul the same 8 of the gate and of `up`. An output is the sum, in order, of four slices, and a
// slice is the sum of its chunks, in order. Only the matrix's width decides where they are cut.
namespace taruca::cuda {

// What follows the sums. The first two write whole, aligned quads, and have no adapter or weights for items.
enum class Ending { linear, gated, any };

struct MatmulLaunch : FusedMatmulArguments {
    int tile_size;
    int pairs;        // of strips, in a matrix
    int block_pairs;  // that one block takes
    TensorType type;
    Ending ending;
    // Only for few items:
    int teams;
    int batch_pairs;  // that a block finishes together
    int stages;       // of a ring
};

// Queries, keys and values share a grid.
template <int threads>
using MatmulKernel = KernelOf<MatmulLaunch, threads, max_fused_parts>;

// The usual mixes give some layers' values more bits than their queries and keys.
template <class Kernel, class Q6Kernel>
struct BesideQ6Kernel : Kernel {
    static TARUCA_DEVICE void run(const MatmulLaunch& the, int block) {
        if (the.type == TensorType::q6_k) return Q6Kernel::run(the, block);
        Kernel::run(the, block);
    }
};

constexpr int chunks_of(const Matrix& matrix) {
    return parts_of(matrix.groups, chunk_groups);
}

constexpr int slice_chunks_of(const Matrix& matrix) {
    return parts_of(chunks_of(matrix), fused_slices);
}

// Tiles change fastest, so that the blocks that read the same weights run at the same time.
TARUCA_DEVICE Tile tile_of(const MatmulLaunch& launch, int block) {
    const MatmulArguments& the = launch.matmul;
    const int index = block % the.tile_count;
    if (the.tiles != 0) return global<Tile>(the.tiles)[index];
    if (the.choices != 0) return {static_cast<int>(global(the.choices)[index]), index, 1};
    const int first = index / the.items_per_row * launch.tile_size;
    return {index % the.items_per_row, first, smaller(the.row_count - first, launch.tile_size)};
}

TARUCA_DEVICE int item_of(const MatmulArguments& the, Tile tile, int place) {
    const int index = tile.first + place;
    if (the.order != 0) return global<int>(the.order)[index];
    return the.choices != 0 ? index : index * the.items_per_row + tile.layer;
}

// A warp copies a chunk of a pair of strips, with each strip's planes back to back. A lane works out once
// which pieces of 16 bytes are its own.
template <TensorType type>
class WeightFetcher {
public:
    static constexpr int staged_bytes = 2 * format_of(type).staged_bytes();

    TARUCA_DEVICE WeightFetcher(const MatmulLaunch& the, int layer)
        : gated_(the.gated),
          last_strip_(parts_of(the.matmul.matrix.outputs, strip_outputs) - 1),
          stride_(the.matmul.matrix.strip_bytes) {
        constexpr Format format = format_of(type);
        const Matrix& matrix = the.matmul.matrix;
        starts_ = {line_of<std::byte>(matrix.address, layer * (last_strip_ + 1), stride_),
                   line_of<std::byte>(gated_ ? the.up.matrix.address : matrix.address,
                                      layer * (last_strip_ + 1), stride_)};
        const std::array<int, plane_count> starts{0,
                                                  matrix.high_codes_at,
                                                  matrix.indices_at,
                                                  matrix.high_indices_at,
                                                  matrix.sub_scales_at,
                                                  matrix.scales_at};
        TARUCA_UNROLL()
        for (int turn = 0; turn < turns; ++turn) {
            const int first = turn * turn_bytes;
            TARUCA_UNROLL()
            for (int plane = 0; plane < plane_count; ++plane) {
                const int before = format.bytes_before(plane);
                const int bytes = format.plane_bytes(plane, chunk_groups);
                if (bytes == 0 || before >= first + turn_bytes) continue;
                if (before > first && first + 16 * lane() < before) continue;
                pieces_[turn] = {starts[plane] + first + 16 * lane() - before, bytes,
                                 starts[plane] + format.plane_bytes(plane, matrix.groups)};
            }
        }
    }

    // A strip past the end repeats the last.
    TARUCA_DEVICE void aim(int pair) {
        TARUCA_UNROLL()
        for (int side = 0; side < 2; ++side)
            strips_[side] =
                starts_[side] + int64_t{smaller(gated_ ? pair : 2 * pair + side, last_strip_)} * stride_;
    }

    // Groups past a row's end are zeros.
    template <auto copy = start_copy>
    TARUCA_DEVICE void fetch(Bytes to, int chunk) const {
        constexpr int code_bytes = format_of(type).bytes_before(codes_plane + 1);
        constexpr bool whole_chunks = format_of(type).input_block == 256;
        TARUCA_UNROLL()
        for (int turn = 0; turn < turns; ++turn) {
            const int at = turn * turn_bytes + 16 * lane();
            if ((turn + 1) * turn_bytes > strip_bytes && at >= strip_bytes) continue;
            // Turns that lie within the codes differ by a constant.
            const bool is_codes = (turn + 1) * turn_bytes <= code_bytes;
            const Piece& piece = pieces_[is_codes ? 0 : turn];
            const int from = piece.first + chunk * piece.step;
            const int further = is_codes ? turn * turn_bytes : 0;
            TARUCA_UNROLL()
            for (int side = 0; side < 2; ++side)
                copy((to + (side * staged_bytes / 2 + at)).raw,
                     (strips_[side] + static_cast<uint32_t>(from) + further).raw,
                     whole_chunks || from + further < piece.end);
        }
    }

private:
    static constexpr int strip_bytes = format_of(type).chunk_bytes();
    static constexpr int turn_bytes = 16 * warp_size;
    static constexpr int turns = parts_of(strip_bytes, turn_bytes);

    // In bytes of a strip.
    struct Piece {
        int first;
        int step;  // to the next chunk's
        int end;   // of its plane
    };

    std::array<Piece, turns> pieces_{};
    bool gated_;
    int last_strip_;
    int stride_;
    std::array<Bytes, 2> starts_{};
    std::array<Bytes, 2> strips_{};
};

// Copies a chunk of a tile's items. Eight lanes take an item, so that they ask for whole cache lines. `own`
// counts the threads that share the tile, which take `turns` at it.
template <int block, int sharers, int turns>
class InputFetcher {
public:
    TARUCA_DEVICE InputFetcher(const MatmulArguments& the, Tile tile, int own)
        : first_place_(own / 8),
          count_(tile.count),
          groups_(the.matrix.groups),
          start_(global<std::byte>(the.words) + 16 * (lane() % 8)) {
        TARUCA_UNROLL()
        for (int turn = 0; turn < turns; ++turn)
            lines_[turn] = place(turn) < count_ ? item_of(the, tile, place(turn)) / the.items_per_input : 0;
    }

    // `item_at` gives a place's StagedItem, or the like.
    template <class Items>
    TARUCA_DEVICE void fetch(int chunk, const Items& item_at) const {
        TARUCA_UNROLL()
        for (int turn = 0; turn < turns; ++turn) {
            const auto to = item_at(place(turn));
            const InputChunk from =
                chunk_in(start_ + int64_t{lines_[turn]} * input_bytes(groups_), groups_, chunk);
            TARUCA_UNROLL()
            for (int piece = 0; 16 * piece < used_word_bytes(block); piece += 8) {
                if (place(turn) < count_)
                    start_copy(to.word_piece(piece + lane() % 8).raw, (from.words + 16 * piece).raw, true);
            }
            if (place(turn) < count_ && lane() % 8 < factor_pieces(block))
                start_copy(to.piece(lane() % 4).raw, from.factors.raw, true);
        }
    }

private:
    TARUCA_DEVICE int place(int turn) const { return first_place_ + turn * sharers / 8; }

    int first_place_;
    int count_;
    int groups_;
    Bytes start_;
    std::array<int, turns> lines_{};
};

}  // namespace taruca::cuda
