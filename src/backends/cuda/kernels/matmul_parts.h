#pragma once

#include "backends/cuda/kernels/chunks.h"

// What the matmul kernels share: which items and weights a block has, how they reach shared memory, and what
// follows the sums.
//
// A warp multiplies a pair of strips by eight items at a time. The pair is 16 outputs of one matrix, or in a
// gated matmul the same 8 of the gate and of `up`. An output is the sum, in order, of four slices, and a
// slice is the sum of its chunks, in order. Only the matrix's width decides where they are cut.
namespace taruca::cuda {

struct MatmulLaunch : FusedMatmulArguments {
    int tile_size;
    int pairs;        // of strips, in a matrix
    int block_pairs;  // that one block takes
    int stages;       // of a ring, if the kernel has those
    TensorType type;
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
    static constexpr int strip_bytes = format_of(type).chunk_bytes();

    TARUCA_DEVICE explicit WeightFetcher(const Matrix& matrix) {
        constexpr Format format = format_of(type);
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
    TARUCA_DEVICE void aim(const MatmulLaunch& the, int layer, int pair) {
        const Matrix& matrix = the.matmul.matrix;
        const int strips = parts_of(matrix.outputs, strip_outputs);
        TARUCA_UNROLL()
        for (int side = 0; side < 2; ++side) {
            const int number = smaller(the.gated ? pair : 2 * pair + side, strips - 1);
            strips_[side] =
                line_of<std::byte>(side == 1 && the.gated ? the.up.matrix.address : matrix.address,
                                   layer * strips + number, matrix.strip_bytes);
        }
    }

    // Groups past a row's end are zeros.
    TARUCA_DEVICE void fetch(Bytes to, int chunk) const {
        constexpr bool whole_chunks = format_of(type).input_block == 256;
        TARUCA_UNROLL()
        for (int turn = 0; turn < turns; ++turn) {
            const int at = turn * turn_bytes + 16 * lane();
            if ((turn + 1) * turn_bytes > strip_bytes && at >= strip_bytes) continue;
            const int from = pieces_[turn].first + chunk * pieces_[turn].step;
            TARUCA_UNROLL()
            for (int side = 0; side < 2; ++side)
                start_copy((to + (side * strip_bytes + at)).raw, (strips_[side] + from).raw,
                           whole_chunks || from < pieces_[turn].end);
        }
    }

private:
    static constexpr int turn_bytes = 16 * warp_size;
    static constexpr int turns = parts_of(strip_bytes, turn_bytes);

    // In bytes of a strip.
    struct Piece {
        int first;
        int step;  // to the next chunk's
        int end;   // of its plane
    };

    std::array<Piece, turns> pieces_{};
    std::array<Bytes, 2> strips_{};
};

// Where an item's chunks start.
TARUCA_DEVICE Bytes inputs_of(const MatmulArguments& the, Tile tile, int place, bool is_real) {
    const int line = is_real ? item_of(the, tile, place) / the.items_per_input : 0;
    return line_of<std::byte>(the.words, line, input_bytes(the.matrix.groups));
}

// Four threads copy a chunk of one item. `own` counts the threads that share the tile.
template <int block>
class InputFetcher {
public:
    TARUCA_DEVICE InputFetcher(const MatmulArguments& the, Tile tile, int own)
        : place_(own >> 2),
          is_real_(place_ < tile.count && the.words != 0),
          from_(inputs_of(the, tile, place_, is_real_) + 16 * (lane() % 4)) {}

    TARUCA_DEVICE void fetch(Bytes items, int chunk) const {
        if (!is_real_) return;
        const StagedItem to{items + place_ * input_chunk_bytes, place_};
        const Bytes from = from_ + chunk * input_chunk_bytes;
        TARUCA_UNROLL()
        for (int at = 0; at < used_word_bytes(block); at += 64)
            start_copy((to.start + (at + 16 * (lane() % 4))).raw, (from + at).raw, true);
        if (lane() % 4 < factor_pieces(block))
            start_copy(to.piece(lane() % 4).raw, (from + chunk_word_bytes).raw, true);
    }

private:
    int place_;
    bool is_real_;
    Bytes from_;
};

// All of MatmulArguments' formula that comes before the activation, for four columns.
TARUCA_DEVICE Quad linear_values(const MatmulArguments& the, int layer, int item, int column, Quad values) {
    const int outputs = the.matrix.outputs;
    const float scale = element(the.layer_scales, layer, 1);
    const float lora_scale =
        the.adapter < 0 ? 1
                        : lora_scale_of(the.rows, item / the.items_per_row, the.adapter) * the.adapter_scale;
    const float weight = element(the.item_weights, item, 1);
    const Quad addends =
        the.addends != 0 ? load_quad(line_of(the.addends, item, outputs), column, outputs) : Quad{};
    const Quad bias = the.bias != 0 ? load_quad(line_of(the.bias, layer, outputs), column, outputs) : Quad{};
    const Quad row_scales = the.matrix.row_scales_at != 0
                                ? row_scales_of(the.matrix, layer, column).as<Quad>()[0]
                                : Quad{{1, 1, 1, 1}};
    TARUCA_UNROLL()
    for (int index = 0; index < 4; ++index) {
        const float value = lora_scale == 0 ? 0 : values[index] * row_scales[index] * scale * lora_scale;
        values[index] = (value + addends[index]) * weight + bias[index];
    }
    return values;
}

// Every function's code would otherwise be in each kernel four times.
TARUCA_CALLED float activated(int function, float value, float slope) {
    return evaluate(function, value, slope);
}

// A block finishes its outputs. `sums_at(place, row)` gives an item's sums for four rows from 16 * pair +
// 8 * side + output, where pairs count from `first_pair`.
template <int threads, class Sums>
TARUCA_DEVICE void finish_outputs(const MatmulLaunch& launch, Tile tile, int first_pair,
                                  const Sums& sums_at) {
    const MatmulArguments& the = launch.matmul;
    const ActivationArguments& activation = the.activation;
    const int outputs = the.matrix.outputs;
    const int pair_columns = launch.gated ? strip_outputs : pair_outputs;
    const int first = first_pair * pair_columns;
    const int quads = parts_of(smaller(launch.block_pairs * pair_columns, outputs - first), 4);
    TARUCA_UNROLL(1)
    for (int index = thread(); index < tile.count * quads; index += threads) {
        const int place = index / quads;
        const int own = index % quads * 4;
        const int row = launch.gated ? own + own / strip_outputs * strip_outputs : own;
        const int item = item_of(the, tile, place);
        const int column = first + own;
        Quad values = linear_values(the, tile.layer, item, column, sums_at(place, row));
        if (activation.function >= 0) {
            TARUCA_UNROLL()
            for (int part = 0; part < 4; ++part) {
                const float gate = smaller(values[part], activation.gate_limit);
                values[part] =
                    smaller(activated(activation.function, gate, activation.slope), activation.result_limit);
            }
        }
        if (launch.gated || the.ups != 0) {
            const Quad ups = launch.gated ? linear_values(launch.up, tile.layer, item, column,
                                                          sums_at(place, row + strip_outputs))
                                          : load_quad(line_of(the.ups, item, outputs), column, outputs);
            TARUCA_UNROLL()
            for (int part = 0; part < 4; ++part)
                values[part] *= larger(smaller(ups[part], activation.up_limit), -activation.up_limit) +
                                activation.up_offset;
        }
        store_quad(line_of(the.target, item, the.target_stride), column, outputs, values, the.accumulate);
    }
}

// `slice_at` gives a slice's Quad.
template <class Slices>
TARUCA_DEVICE Quad sum_of_slices(const Slices& slice_at) {
    Quad total{};
    TARUCA_UNROLL()
    for (int slice = 0; slice < fused_slices; ++slice) total = plus(total, slice_at(slice));
    return total;
}

}  // namespace taruca::cuda
