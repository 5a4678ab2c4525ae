#pragma once

#include "backends/cuda/kernels/attend_parts.h"

// Copies of an f16 cache in shared memory, and attention's two matmuls on those. The terms and their order
// are attend_parts.h's, and so are the bits. A tile of keys is some pages, and one of values is 64 columns of
// a whole segment. Swizzles put what is read together in different banks.
namespace taruca::cuda {

constexpr int key_quad_stride = 8 * page_positions;
constexpr int tile_columns = 64;
constexpr int value_stride = 2 * tile_columns;
constexpr int value_tile_bytes = segment_positions * value_stride;

constexpr int key_page_bytes(int size) {
    return size / 4 * key_quad_stride;
}

// Bytes into a page's copy, and into a tile.
constexpr int key_at(int quad, int position) {
    return quad * key_quad_stride + (8 * position ^ quad % 4 * 32);
}

constexpr int value_at(int position, int column) {
    return position * value_stride + (2 * column ^ position % 8 * 16);
}

constexpr bool suits_tiles(const AttendArguments& the, int max_size) {
    return the.key_size <= max_size && the.value_size <= max_size && the.key_size % 16 == 0 &&
           the.value_size % 8 == 0 && the.values.cell_stride == 1;
}

// A block copies so many `pages`. One outside the segment's range leaves its place as it was: its scores are
// masked.
template <int max_size, int pages>
TARUCA_DEVICE void fetch_keys(const AttendArguments& the, const Segment& segment, int first_page,
                              Bytes tile) {
    const int page = warp() % pages;
    const int first = segment.start + (first_page + page) * page_positions;
    if (!segment.meets(first, page_positions)) return;
    const int own = warp() / pages * 2 + lane() / 16;
    const Bytes from = head_in(the.keys, segment.row, segment.cache_head, first) +
                       (own * 8 * page_positions + lane() % 16 * 16);
    const Bytes to = tile + page * key_page_bytes(max_size);
    const auto for_each_piece = [&](const auto& copy) {
        TARUCA_UNROLL()
        for (int quad = 0; quad < max_size / 4; quad += 2 * workgroup_warps / pages) {
            if (4 * (quad + own) < the.key_size)
                copy(to + (quad / 4 * 4 * key_quad_stride + key_at(own + quad % 4, lane() % 16 * 2)),
                     from + quad * 8 * page_positions);
        }
    };
    // A piece has two positions, and later ones may never have been written.
    const int left = segment.range.last + 1 - (first + lane() % 16 * 2);
    for_each_piece([&](Bytes place, Bytes piece) {
        if (left >= 2) start_copy(place.raw, piece.raw, true);
    });
    if (left != 1) return;
    for_each_piece([](Bytes place, Bytes piece) {
        start_word_copy(place.raw, piece.raw);
        start_word_copy((place + 4).raw, (piece + 4).raw);
    });
}

// Values outside it are zeros, since even a weight of 0 would pass on a NaN.
TARUCA_DEVICE void fetch_values(const AttendArguments& the, const Segment& segment, int first_column,
                                Bytes tile) {
    const int first = segment.start + warp() * page_positions;
    const int column = first_column + lane() % 8 * 8;
    const bool is_real = segment.meets(first, page_positions) && column < the.value_size;
    const Bytes from = is_real ? head_in(the.values, segment.row, segment.cache_head, first) +
                                     2 * (lane() / 8 * the.value_size + column)
                               : global<std::byte>(the.rows);
    const Bytes to = tile + warp() * page_positions * value_stride;
    TARUCA_UNROLL()
    for (int position = 0; position < page_positions; position += 4)
        start_copy(
            (to + (position / 8 * 8 * value_stride + value_at(position % 8 + lane() / 8, lane() % 8 * 8)))
                .raw,
            (from + 2 * position * the.value_size).raw,
            is_real && segment.meets(first + position + lane() / 8, 1));
}

// A warp's scores for so many `pages`, as [octets][steps]. `operands_of(octet)` gives those of the lane's
// query.
template <int max_size, int pages, int octets, class Operands>
TARUCA_DEVICE auto score_keys(int key_size, Bytes keys, const Operands& operands_of) {
    constexpr int eights = pages * page_positions / 8;
    std::array<std::array<Quad, eights>, octets> sums{};
    const auto add_step = [&](int quad) {
        std::array<Words4, octets> operands;
        TARUCA_UNROLL()
        for (int octet = 0; octet < octets; ++octet) operands[octet] = operands_of(octet)[quad + lane() % 4];
        TARUCA_UNROLL()
        for (int eight = 0; eight < eights; ++eight) {
            const Bytes key =
                keys + key_at(lane() % 4, eight % 2 * 8 + lane() / 4) +
                (quad * key_quad_stride + eight / 4 * key_page_bytes(max_size) + eight % 4 / 2 * 128);
            TARUCA_UNROLL()
            for (int octet = 0; octet < octets; ++octet)
                multiply_halves(sums[octet][eight], operands[octet], key.as<Words2>()[0]);
        }
    };
    if (key_size == max_size) {
        TARUCA_UNROLL()
        for (int quad = 0; quad < max_size / 4; quad += 4) add_step(quad);
    } else {
        TARUCA_UNROLL(1)
        for (int quad = 0; 4 * quad < key_size; quad += 4) add_step(quad);
    }
    std::array<std::array<Quad, eights / 2>, octets> scores;
    TARUCA_UNROLL()
    for (int index = 0; index < octets * eights * 2; ++index) {
        const int place = index % (2 * eights);
        const Quad& parts = sums[index / (2 * eights)][place / 2];
        scores[index / (2 * eights)][place / 4][place % 4] = parts[place % 2] + parts[2 + place % 2];
    }
    return scores;
}

// Of each 16 columns and each octet: columns g and g + 8, for queries 2t and 2t + 1.
template <int columns, int octets>
struct WeighedValues : std::array<std::array<Quad, octets>, columns / 16> {
    // Of column 8 * eight + g, and the query that TeamQueries::for_columns() calls `index`.
    TARUCA_DEVICE float& at(int eight, int index) {
        return (*this)[eight / 2][index / 2][eight % 2 * 2 + index % 2];
    }
};

// `weights_at(octet, step)` gives a lane's operand.
template <int columns, int octets, class Weights>
TARUCA_DEVICE WeighedValues<columns, octets> weigh_values(const Segment& segment, Bytes tile,
                                                          int first_column, const Weights& weights_at) {
    constexpr int steps = segment_positions / 16;
    WeighedValues<columns, octets> sums{};
    TARUCA_UNROLL()
    for (int step = 0; step < steps; ++step) {
        if (step == steps / 2 && segment.range.last < segment.start + 16 * step) break;
        std::array<Words4, columns / 16> rows;
        TARUCA_UNROLL()
        for (int part = 0; part < columns / 16; ++part)
            rows[part] = load_transposed(
                (tile +
                 value_at(lane() / 16 * 8 + lane() % 8, first_column + 16 * part + lane() / 8 % 2 * 8) +
                 16 * step * value_stride)
                    .raw);
        TARUCA_UNROLL()
        for (int low = 1; low >= 0; --low) {
            TARUCA_UNROLL()
            for (int index = 0; index < octets * columns / 16; ++index) {
                const Words4 b = weights_at(index % octets, step);
                multiply_halves(sums[index / octets][index % octets], rows[index / octets],
                                {{b[low], b[2 + low]}});
            }
        }
    }
    return sums;
}

}  // namespace taruca::cuda
