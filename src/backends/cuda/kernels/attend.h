#pragma once

#include "backends/cuda/kernels/cache.h"
#include "backends/cuda/kernels/segments.h"

namespace taruca::cuda {

// A block of 8 * octets queries reads each key and value once, from the pages straight into tensor cores. For
// a segment's scores a warp takes a page, for its weights a query, and for its weighted sum 32 columns.
//
// Both matmuls go 16 terms at a time, of which a lane has a quad: of 4 of the cache's 32 rows, and of one
// operand in each octet. Operands are queries and then weights, and wait in shared memory.
template <TensorType type, int octets>
struct AttendKernel : KernelOf<AttendArguments> {
    static_assert(segment_positions == workgroup_warps * page_positions);
    static constexpr int min_blocks = 3;
    static constexpr bool halves = type == TensorType::f16;
    static constexpr int block_queries = 8 * octets;
    static constexpr int steps_in_flight = halves ? 4 : 2;

    // In quads. The padding puts the operands that are read together in different banks.
    static constexpr int stride_of(int values) { return parts_of(values, 32) * 8 + 4; }
    static constexpr int weight_stride = stride_of(segment_positions);
    static constexpr int shared_bytes(int key_size) {
        return block_queries * (weight_stride + stride_of(key_size)) * 16;
    }

    using Rows = std::array<CacheQuad<type>, 4>;
    using Sums = std::array<std::array<Quad, 2>, octets>;  // [octets][pairs of rows][row][operand]

    using Kept = std::array<float, 8 * octets>;  // a lane's sums over the segments so far

    struct Query {
        int line;  // among the heads of all rows
        int index;
        Visible visible;
        float unit;  // that it was divided by
        Total total;
        Shares shares;
    };
    using Queries = std::array<Query, block_queries>;

    // What a block has of one segment.
    struct Segment {
        const RowEntry& row;
        int cache_head;
        int count;  // of queries
        int start;
        Visible range;  // nothing else is read: it may lack a page, or hold anything

        TARUCA_DEVICE bool meets(int first, int size) const {
            return first <= range.last && first + size > range.first;
        }
        TARUCA_DEVICE int position(int index) const {
            return clamped(index, range.first, range.last) & (page_positions - 1);
        }
    };

    static TARUCA_DEVICE Pointer<Words4> weights() { return shared<Words4>(); }
    static TARUCA_DEVICE Pointer<Words4> staged_queries() {
        return weights() + block_queries * weight_stride;
    }

    // To meet halves, each value becomes the sum of two.
    static TARUCA_DEVICE Words4 operand_of(const Quad& values) {
        if constexpr (!halves) return bits_as<Words4>(values);
        Words4 words{};
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index) {
            const uint32_t high = to_half(values[index]);
            words[index / 2] |= high << index % 2 * 16;
            words[2 + index / 2] |= to_half(values[index] - from_half(high)) << index % 2 * 16;
        }
        return words;
    }

    // Operands past the last query hold anything, which reaches only their own sums.
    static TARUCA_DEVICE void multiply(Sums& sums, const Rows& rows, Pointer<Words4> operands, int stride) {
        TARUCA_UNROLL()
        for (int index = 0; index < 2 * octets; ++index) {
            const Words4 b = operands[(index / 2 * 8 + lane() / 4) * stride + lane() % 4];
            const auto& upper = rows[index % 2 * 2];
            const auto& lower = rows[index % 2 * 2 + 1];
            Quad& own = sums[index / 2][index % 2];
            const Words4 a{{upper[0], lower[0], upper[1], lower[1]}};
            if constexpr (halves) {
                multiply_halves(own, a, {{b[2], b[3]}});
                multiply_halves(own, a, {{b[0], b[1]}});
            } else {
                multiply_floats(own, a, {{b[0], b[1]}});
                multiply_floats(own, {{upper[2], lower[2], upper[3], lower[3]}}, {{b[2], b[3]}});
            }
        }
    }

    // Calls `use(index, query, row, sum)` for each of a lane's sums, where `row` is among its four.
    template <class Use>
    static TARUCA_DEVICE void for_each_sum(const Sums& sums, const Use& use) {
        TARUCA_UNROLL()
        for (int index = 0; index < 8 * octets; ++index)
            use(index, index / 8 * 8 + lane() % 4 * 2 + index % 2, index % 8 / 2,
                sums[index / 8][index % 8 / 4][index % 4]);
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

    // A power of two brings each query's largest value near 1, so that none overflows a half.
    static TARUCA_DEVICE void stage_queries(const AttendArguments& the, Queries& queries, int count) {
        for (int query = warp(); query < count; query += workgroup_warps) {
            const Floats source = line_of(the.queries, queries[query].line, the.key_size);
            uint32_t peak = 0;
            for (int index = lane(); index < the.key_size; index += warp_size)
                peak = larger(peak, magnitude_of(source[index]));
            const int exponent = clamped(static_cast<int>(over_lanes<Largest>(peak) >> 23), 1, 253);
            if (lane() == 0) queries[query].unit = bits_as<float>(exponent << 23);
            for (int quad = lane(); quad < stride_of(the.key_size); quad += warp_size) {
                Quad values = load_quad(source, 4 * quad, the.key_size);
                TARUCA_UNROLL()
                for (int index = 0; index < 4; ++index)
                    values[index] *= bits_as<float>((254 - exponent) << 23);
                staged_queries()[query * stride_of(the.key_size) + quad] = operand_of(values);
            }
        }
    }

    static TARUCA_DEVICE void find_matmuls(const AttendArguments& the, const Segment& segment) {
        const int first = segment.start + warp() * page_positions;
        if (!segment.meets(first, page_positions)) return;
        const Bytes head = head_in(the.keys, segment.row, segment.cache_head, first);
        const int last_quad = parts_of(the.key_size, 4) - 1;
        Sums sums{};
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
                if (quad + 4 * step <= last_quad)
                    multiply(sums, keys[step], staged_queries() + (quad + 4 * step), stride_of(the.key_size));
            }
        }
        for_each_sum(sums, [](int /*index*/, int query, int row, float sum) {
            shared<float>()[4 * query * weight_stride + warp() * page_positions + 8 * row + lane() / 4] = sum;
        });
    }

    static TARUCA_DEVICE float biased(const AttendArguments& the, const Query& query, int index,
                                      float score) {
        const int head = query.line % the.heads;
        const int offset = index - query.index;
        score =
            soft_cap(the.soft_cap, score) - element(the.slopes, head, 0) * fabsf(static_cast<float>(offset));
        const int place = head * (2 * the.reach + 1) + the.reach + clamped(offset, -the.reach, the.reach);
        return score + element(the.distance_bias, place, 0);
    }

    // Turns a query's matmuls into weights, in place.
    static TARUCA_DEVICE Total find_weights(const AttendArguments& the, const Query& query, int place,
                                            int start) {
        const bool plain = the.soft_cap == 0 && the.slopes == 0 && the.distance_bias == 0;
        Words4& own = weights()[place * weight_stride + lane()];
        auto scores = bits_as<Quad>(own);
        Total total{unseen, 0};
        TARUCA_UNROLL()
        for (int part = 0; part < 4; ++part) {
            const int index = start + 4 * lane() + part;
            float score = scores[part] * query.unit * the.scale;
            if (!plain) score = biased(the, query, index, score);
            scores[part] = index < query.visible.first || index > query.visible.last ? unseen : score;
            total.largest = fmaxf(total.largest, scores[part]);
        }
        total.largest = over_lanes<Largest>(total.largest);
        TARUCA_UNROLL()
        for (int part = 0; part < 4; ++part) {
            scores[part] = scores[part] == unseen ? 0 : expf(scores[part] - total.largest);
            total.weight += scores[part];
        }
        own = operand_of(scores);
        return {total.largest, over_lanes<Sum>(total.weight)};
    }

    // A lane's rows are the four columns of `quad`.
    static TARUCA_DEVICE Sums weigh_values(const AttendArguments& the, const Segment& segment, int quad) {
        constexpr int page_steps = page_positions / 16;
        Sums sums{};
        TARUCA_UNROLL(1)
        for (int offset = 0; offset < segment_positions; offset += 16 * steps_in_flight) {
            std::array<Rows, steps_in_flight> values{};
            TARUCA_UNROLL()
            for (int step = 0; step < steps_in_flight; step += page_steps) {
                const int first = segment.start + offset + 16 * step;
                if (!segment.meets(first, page_positions)) continue;
                const Bytes head = head_in(the.values, segment.row, segment.cache_head, first);
                TARUCA_UNROLL()
                for (int index = 0; index < 4 * page_steps; ++index) {
                    const Slot slot{head,
                                    segment.position(first + index / 4 * 16 + lane() % 4 * 4 + index % 4)};
                    values[step + index / 4][index % 4] = read_quad<type>(the.values, slot, quad);
                }
            }
            TARUCA_UNROLL()
            for (int step = 0; step < steps_in_flight; ++step) {
                if (segment.meets(segment.start + offset + 16 * step, 16))
                    multiply(sums, transposed(values[step]), weights() + (offset / 4 + 4 * step),
                             weight_stride);
            }
        }
        return sums;
    }

    // Between segments the sums of up to 128 columns wait in registers. Wider ones wait in the target, where
    // only the same thread touches them.
    static TARUCA_DEVICE void add_segment(const AttendArguments& the, const Segment& segment,
                                          Queries& queries, Kept& kept, int place_in_wave, bool is_first,
                                          bool is_last) {
        const bool split = the.partials != 0;
        find_matmuls(the, segment);
        sync_block();
        for (int place = warp(); place < segment.count; place += workgroup_warps) {
            Query& query = queries[place];
            const Total found = find_weights(the, query, place, segment.start);
            if (lane() == 0 && split) total_in(the, partial_of(the, query.line, place_in_wave)) = found;
            if (lane() == 0 && !split) query.shares = query.total.merge(found);
        }
        sync_block();
        const int quads = parts_of(the.value_size, 4);
        const bool keeps = quads <= 8 * workgroup_warps;
        for (int first = 8 * warp(); first < quads; first += 8 * workgroup_warps) {
            const int quad = first + lane() / 4;
            const Sums sums = weigh_values(the, segment, smaller(quad, quads - 1));
            if (keeps && !split && !is_last) {
                for_each_sum(sums, [&](int index, int place, int /*row*/, float sum) {
                    if (place < segment.count) kept[index] = queries[place].shares.blend(kept[index], sum);
                });
                continue;
            }
            for_each_sum(sums, [&](int index, int place, int row, float sum) {
                const int column = 4 * quad + row;
                if (place >= segment.count || column >= the.value_size) return;
                const Query& query = queries[place];
                float& target = (split ? partial_of(the, query.line, place_in_wave)
                                       : line_of(the.target, query.line, the.value_size))[column];
                if (!split) sum = query.shares.blend(keeps || is_first ? kept[index] : target, sum);
                target = !split && is_last ? query.total.average(sum) : sum;
            });
        }
        sync_block();
    }

    // Whether all the other segments' blocks have written their results. It leaves the count at 0 again.
    static TARUCA_DEVICE bool is_last_to_arrive(int& arrivals, int expected) {
        TARUCA_SHARED bool is_last;
        fence_memory();
        sync_block();
        if (thread() == 0) {
            is_last = atomic_add(arrivals, 1) == expected - 1;
            if (is_last) arrivals = 0;
            fence_memory();
        }
        sync_block();
        return is_last;
    }

    static TARUCA_DEVICE void run(const AttendArguments& the, int block) {
        TARUCA_SHARED Queries queries;
        const int sharers = the.heads / the.cache_heads;
        const int first_query = block % the.blocks * block_queries;
        const int place_in_wave = block / the.blocks % the.wave_size;
        const int cache_head = block / the.blocks / the.wave_size % the.cache_heads;
        const Run own_run = global<Run>(the.runs)[block / the.blocks / the.wave_size / the.cache_heads];
        const int count = smaller(own_run.count * sharers - first_query, block_queries);
        if (count <= 0) return;
        if (thread() < count) {
            const int row = own_run.first + (first_query + thread()) / sharers;
            const int head = cache_head * sharers + (first_query + thread()) % sharers;
            const RowEntry& entry = row_entry(the.rows, row);
            queries[thread()] = {row * the.heads + head, entry.index, visible_to(the, entry), 1,
                                 first_total(the, head)};
        }
        sync_block();

        // A cross attention with no source sees nothing, and still takes one segment to write its zeros.
        const RowEntry& row = row_entry(the.rows, own_run.first);
        Visible seen = queries[0].visible;
        for (int query = 1; query < count; ++query)
            seen.last = larger(seen.last, queries[query].visible.last);
        int first = seen.first / segment_positions;
        int last = larger(seen.last, seen.first) / segment_positions;
        if (the.partials != 0) {
            const int own = first_of_wave(the, row) + place_in_wave;
            first = larger(first, own);
            last = smaller(last, own);
        }
        if (first <= last) stage_queries(the, queries, count);
        sync_block();
        Kept kept{};
        for (int number = first; number <= last; ++number) {
            const int start = number * segment_positions;
            const Visible range{larger(seen.first, start), smaller(seen.last, start + segment_positions - 1)};
            add_segment(the, {row, cache_head, count, start, range}, queries, kept, place_in_wave,
                        number == first, number == last);
        }
        if constexpr (octets == 1) {
            if (the.arrivals == 0 ||
                !is_last_to_arrive(global<int>(the.arrivals)[block / the.wave_size], the.wave_size))
                return;
            for (int query = warp(); query < count; query += workgroup_warps)
                merge_wave<warp_size>(the, queries[query].line, lane());
        }
    }
};

}  // namespace taruca::cuda
