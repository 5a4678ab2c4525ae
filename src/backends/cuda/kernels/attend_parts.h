#pragma once

#include "backends/cuda/kernels/cache.h"
#include "backends/cuda/kernels/segments.h"

// A warp's arithmetic for attention. Keys and values go from their pages straight into tensor cores, 16 terms
// at a time, of which a lane has a quad.
//
// The first matmul has an octet of queries on the left, with their high parts above their low ones. That
// leaves lane (g, t) with scores of query g, and just those that the second matmul wants from it on the
// right.
namespace taruca::cuda {

constexpr int segment_pages = segment_positions / page_positions;
constexpr int page_steps = page_positions / 16;
constexpr int span_columns = 32;  // of the values, that a warp weighs at once

// Which of a step's 16 positions a lane has.
TARUCA_DEVICE int own_position(int index) {
    return index / 2 * 8 + lane() % 4 * 2 + index % 2;
}

// What some queries have of one segment.
struct Segment {
    const RowEntry& row;
    int cache_head;
    int start;
    Visible range;  // nothing else is read: it may lack a page, or hold anything

    TARUCA_DEVICE bool meets(int first, int size) const {
        return first <= range.last && first + size > range.first;
    }
    TARUCA_DEVICE int position(int index) const {
        return clamped(index, range.first, range.last) & (page_positions - 1);
    }
};

TARUCA_CALLED float biased_score(const AttendArguments& the, int head, int offset, float score) {
    score = soft_cap(the.soft_cap, score) - element(the.slopes, head, 0) * fabsf(static_cast<float>(offset));
    const int place = head * (2 * the.reach + 1) + the.reach + clamped(offset, -the.reach, the.reach);
    return score + element(the.distance_bias, place, 0);
}

template <TensorType type, int octets>
struct AttentionMatmuls {
    static constexpr bool halves = type == TensorType::f16;
    static constexpr int steps_in_flight = halves ? 4 : 2;

    template <class Item>
    using ByOctet = std::array<Item, octets>;
    using Rows = std::array<CacheQuad<type>, 4>;
    using PageScores = ByOctet<std::array<Quad, page_steps>>;
    using Columns =
        std::array<Quad, 2 * octets>;  // quad g of a span, for queries 2t and 2t + 1 of each octet

    // To meet halves, each pair of values becomes a high pair and a low one.
    static TARUCA_DEVICE Words4 operand_of(const Quad& values) {
        auto words = bits_as<Words4>(values);
        TARUCA_UNROLL()
        for (int index = 0; halves && index < 4; index += 2) {
            const uint32_t high = to_halves(values[index], values[index + 1]);
            words[index] = high;
            words[index + 1] =
                to_halves(values[index] - from_half(high), values[index + 1] - from_half(high >> 16));
        }
        return words;
    }

    static TARUCA_DEVICE void multiply_keys(Quad& sums, const Words4& queries, const CacheQuad<type>& keys) {
        if constexpr (halves) {
            multiply_halves(sums, queries, keys);
        } else {
            const Split<Words4> left = split_floats(queries);
            const Split<Words4> right = split_floats(keys);
            TARUCA_UNROLL()
            for (int at = 0; at < 4; at += 2) {
                const Words4 a{{left.high[at], left.low[at], left.high[at + 1], left.low[at + 1]}};
                multiply_tf32(sums, a, {{right.low[at], right.low[at + 1]}});
                multiply_tf32(sums, a, {{right.high[at], right.high[at + 1]}});
            }
        }
    }

    // For the page from `first` on. `queries` are the operands of each octet's query g.
    static TARUCA_DEVICE PageScores find_scores(const AttendArguments& the, const Segment& segment, int first,
                                                const ByOctet<Pointer<Words4>>& queries) {
        if (!segment.meets(first, page_positions)) return {};
        const Bytes head = head_in(the.keys, segment.row, segment.cache_head, first);
        const int last_quad = parts_of(the.key_size, 4) - 1;
        ByOctet<std::array<Quad, 4>> sums{};  // of 8 positions each
        TARUCA_UNROLL(1)
        for (int quad = 0; quad <= last_quad; quad += 4 * steps_in_flight) {
            // Past a key's end its last quad meets a query's zeros.
            std::array<Rows, steps_in_flight> keys;
            TARUCA_UNROLL()
            for (int index = 0; index < 4 * steps_in_flight; ++index) {
                const Slot slot{head, segment.position(first + index % 4 * 8 + lane() / 4)};
                keys[index / 4][index % 4] =
                    read_quad<type>(the.keys, slot, smaller(quad + index / 4 * 4 + lane() % 4, last_quad));
            }
            TARUCA_UNROLL()
            for (int step = 0; step < steps_in_flight; ++step) {
                if (quad + 4 * step > last_quad) break;
                TARUCA_UNROLL()
                for (int octet = 0; octet < octets; ++octet) {
                    const Words4 operand = queries[octet][quad + 4 * step + lane() % 4];
                    TARUCA_UNROLL()
                    for (int eight = 0; eight < 4; ++eight)
                        multiply_keys(sums[octet][eight], operand, keys[step][eight]);
                }
            }
        }
        PageScores scores;
        TARUCA_UNROLL()
        for (int index = 0; index < 8 * octets; ++index) {
            const Quad& own = sums[index / 8][index % 8 / 2];
            scores[index / 8][index % 8 / 4][index % 4] = own[index % 2] + own[2 + index % 2];
        }
        return scores;
    }

    static TARUCA_DEVICE Rows transposed(const Rows& quads) {
        Rows rows;
        TARUCA_UNROLL()
        for (int row = 0; row < 4; ++row) {
            if constexpr (halves) {
                const uint32_t selector = row % 2 == 0 ? 0x5410 : 0x7632;
                rows[row] = {{permute_bytes(quads[0][row / 2], quads[1][row / 2], selector),
                              permute_bytes(quads[2][row / 2], quads[3][row / 2], selector)}};
            } else {
                rows[row] = {{quads[0][row], quads[1][row], quads[2][row], quads[3][row]}};
            }
        }
        return rows;
    }

    // `sums` are of two of a quad's columns each.
    static TARUCA_DEVICE void multiply_values(std::array<Quad, 2>& sums, const Rows& columns,
                                              const Words4& b) {
        TARUCA_UNROLL()
        for (int pair = 0; pair < 2; ++pair) {
            const auto& upper = columns[2 * pair];
            const auto& lower = columns[2 * pair + 1];
            const Words4 a{{upper[0], lower[0], upper[1], lower[1]}};
            if constexpr (halves) {
                multiply_halves(sums[pair], a, {{b[1], b[3]}});
                multiply_halves(sums[pair], a, {{b[0], b[2]}});
            } else {
                multiply_floats(sums[pair], a, {{b[0], b[1]}});
                multiply_floats(sums[pair], {{upper[2], lower[2], upper[3], lower[3]}}, {{b[2], b[3]}});
            }
        }
    }

    // `weights_at(octet, step)` gives a lane's operand for 16 of the segment's positions.
    template <class Weights>
    static TARUCA_DEVICE Columns weigh_values(const AttendArguments& the, const Segment& segment,
                                              const std::array<Bytes, segment_pages>& heads, int span,
                                              const Weights& weights_at) {
        const int quad = smaller(span * span_columns / 4 + lane() / 4, parts_of(the.value_size, 4) - 1);
        ByOctet<std::array<Quad, 2>> sums{};
        TARUCA_UNROLL()
        for (int first = 0; first < segment_pages * page_steps; first += steps_in_flight) {
            std::array<Rows, steps_in_flight> values{};
            TARUCA_UNROLL()
            for (int step = 0; step < steps_in_flight; step += page_steps) {
                const int start = segment.start + 16 * (first + step);
                if (!segment.meets(start, page_positions)) continue;
                TARUCA_UNROLL()
                for (int index = 0; index < 4 * page_steps; ++index) {
                    const Slot slot{heads[(first + step) / page_steps],
                                    segment.position(start + index / 4 * 16 + own_position(index % 4))};
                    values[step + index / 4][index % 4] = read_quad<type>(the.values, slot, quad);
                }
            }
            TARUCA_UNROLL()
            for (int step = 0; step < steps_in_flight; ++step) {
                if (!segment.meets(segment.start + 16 * (first + step), 16)) continue;
                const Rows columns = transposed(values[step]);
                TARUCA_UNROLL()
                for (int octet = 0; octet < octets; ++octet)
                    multiply_values(sums[octet], columns, weights_at(octet, first + step));
            }
        }
        Columns columns;
        TARUCA_UNROLL()
        for (int index = 0; index < 8 * octets; ++index)
            columns[index / 4][index % 4] = sums[index / 8][index % 4 / 2][index % 2 * 2 + index / 4 % 2];
        return columns;
    }
};

}  // namespace taruca::cuda
