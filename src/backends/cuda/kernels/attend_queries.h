#pragma once

#include "backends/cuda/kernels/cache_tiles.h"
#include "backends/cuda/kernels/heads.h"

// The queries of a team of warps, and their softmax. Every attention kernel builds on this.
namespace taruca::cuda {

struct AttendLaunch : FusedAttendArguments {
    int teams;
    int block_teams;
};

// Up to 8 * octets queries of one KV head. Their scores stay in registers. A lone warp shares nothing. Four
// each score one page of a segment, and hand round their weights. The expressions and their order are the
// same.
template <TensorType type, int octets, int warps>
struct TeamQueries {
    static_assert(warps == 1 || (warps == segment_pages && octets == 1));
    static constexpr int max_queries = 8 * octets;
    static constexpr int own_steps = segment_pages / warps * page_steps;
    using Matmuls = AttentionMatmuls<type, octets>;
    using Scores = std::array<Quad, own_steps>;  // of one query
    using Weights = std::array<Words4, own_steps>;

    struct alignas(16) Query {
        int line;  // among the heads of all rows
        int index;
        Visible visible;
        float unit;  // that it was divided by
    };

    // Between several warps.
    struct Handover {
        std::array<std::array<Words4, warp_size>, warps * own_steps> weights;
        std::array<std::array<Total, 8>, warps> totals;
    };

    // In quads. The padding puts the queries that are read together in different banks.
    static constexpr int stride_of(const AttendArguments& the) { return parts_of(the.key_size, 32) * 8 + 4; }

    // Shared memory holds the Queries, any Handover, the queries' operands, and any key and value to store.
    static constexpr int handover_at = max_queries * sizeof(Query);
    static constexpr int operands_at = handover_at + (warps > 1 ? sizeof(Handover) : 0);
    static constexpr int stored_at(const AttendArguments& the) {
        return operands_at + max_queries * stride_of(the) * 16;
    }

    static constexpr int shared_bytes(const AttendLaunch& the) {
        return stored_at(the) +
               (the.prepared_count > 1 ? head_bytes_of(the.key_size) + head_bytes_of(the.value_size) : 0);
    }

    TARUCA_DEVICE TeamQueries(const AttendLaunch& launch, int team, Bytes own_memory)
        : the(launch),
          memory(own_memory),
          run(table_entry<Run>(the.runs, team / the.blocks / the.wave_size / the.cache_heads)),
          cache_head(team / the.blocks / the.wave_size % the.cache_heads),
          place_in_wave(team / the.blocks % the.wave_size),
          first_query(team % the.blocks * max_queries),
          count(smaller(run.count * sharers() - first_query, max_queries)) {}

    TARUCA_DEVICE int sharers() const { return the.heads / the.cache_heads; }
    TARUCA_DEVICE int line(int query) const { return queries()[query].line; }
    TARUCA_DEVICE Pointer<Query> queries() const { return memory.as<Query>(); }
    TARUCA_DEVICE Handover& handover() const { return (memory + handover_at).template as<Handover>()[0]; }
    TARUCA_DEVICE Pointer<Words4> operands(int query) const {
        return (memory + operands_at).template as<Words4>() + query * stride_of(the);
    }

    static TARUCA_DEVICE int member() { return warps > 1 ? warp() : 0; }
    static TARUCA_DEVICE int own_thread() { return warps > 1 ? thread() : lane(); }
    static TARUCA_DEVICE void sync() { warps > 1 ? sync_block() : sync_warp(); }

    // Whose scores a lane has. Places past the last query repeat it.
    TARUCA_DEVICE int own_query(int octet) const { return smaller(8 * octet + lane() / 4, count - 1); }

    // Of all that the run's queries from `first` to `end` see.
    TARUCA_DEVICE Visible seen_by(int first, int end) const {
        const auto of_row = [&](int row) { return visible_to(the, row_entry(the.rows, run.first + row)); };
        Visible seen = of_row(first / sharers());
        for (int row = first / sharers() + lane(); row * sharers() < end; row += warp_size)
            seen.last = larger(seen.last, of_row(row).last);
        return {seen.first, over_lanes<Largest>(seen.last)};
    }

    // The numbers of the team's segments, which may be none. A cross attention with no source sees nothing,
    // and still takes one segment to write its zeros.
    TARUCA_DEVICE Visible segments_of(Visible seen) const {
        const Visible all{seen.first / segment_positions, larger(seen.last, seen.first) / segment_positions};
        if (the.partials == 0) return all;
        const int own = first_of_wave(the, row_entry(the.rows, run.first)) + place_in_wave;
        return {larger(all.first, own), smaller(all.last, own)};
    }

    TARUCA_DEVICE Segment segment_of(Visible seen, int number) const {
        const int start = number * segment_positions;
        return {row_entry(the.rows, run.first),
                cache_head,
                start,
                {larger(seen.first, start), smaller(seen.last, start + segment_positions - 1)}};
    }

    // Each of four warps asks for a page.
    TARUCA_DEVICE void prefetch(const Segment& segment) const {
        const int first = segment.start + warp() * page_positions;
        if (warps == 1 || !segment.meets(first, page_positions)) return;
        const auto ask_for = [&](const CachePart& part) {
            const Bytes head = head_in(part, segment.row, segment.cache_head, first);
            for (int at = 64 * lane(); at < part.head_bytes; at += 64 * warp_size)
                cuda::prefetch((head + at).raw);
        };
        ask_for(the.keys);
        ask_for(the.values);
    }

    // Whether the team is to store its row's key and value, since it will read them. If several do, they
    // write the same.
    TARUCA_DEVICE bool has_own_position(Visible seen, Visible segments) const {
        const int index =
            clamped(row_entry(the.rows, run.first).index, seen.first, larger(seen.last, seen.first));
        return segments.first <= index / segment_positions && index / segment_positions <= segments.last;
    }

    TARUCA_DEVICE void describe_queries() {
        if (own_thread() < count) {
            const int row = run.first + (first_query + own_thread()) / sharers();
            const int head = cache_head * sharers() + (first_query + own_thread()) % sharers();
            const RowEntry& entry = row_entry(the.rows, row);
            queries()[own_thread()] = {row * the.heads + head, entry.index, visible_to(the, entry), 1};
        }
        sync();
        TARUCA_UNROLL()
        for (int octet = 0; octet < octets; ++octet)
            totals[octet] = first_total(the, line(own_query(octet)) % the.heads);
    }

    TARUCA_DEVICE void copy_queries() const {
        TARUCA_UNROLL(1)
        for (int query = member(); query < count; query += warps) {
            const Floats source = line_of(the.queries, line(query), the.key_size);
            TARUCA_UNROLL(1)
            for (int index = lane(); index < the.key_size; index += warp_size)
                start_word_copy((operands(query).template as<float>() + index).raw, &source[index]);
        }
        end_copy_batch();
        wait_for_copies(0);
        sync();
    }

    // A power of two brings each query's largest value near 1, so that none overflows a half.
    TARUCA_DEVICE void put_operand(int query, int quad, Quad values, uint32_t peak) const {
        const int exponent = clamped(static_cast<int>(peak >> 23), 1, 253);
        if (quad == 0) queries()[query].unit = bits_as<float>(exponent << 23);
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index) values[index] *= bits_as<float>((254 - exponent) << 23);
        operands(query)[quad] = Matmuls::operand_of(values);
    }

    // Turns the floats in shared memory into operands.
    TARUCA_DEVICE void stage_queries() {
        constexpr int sharers = warps * warp_size / max_queries;
        const int query = own_thread() / sharers;
        const int quads = query < count ? stride_of(the) - 4 : 0;
        const Floats source = operands(query).template as<float>();
        uint32_t peak = 0;
        TARUCA_UNROLL(2)
        for (int quad = own_thread() % sharers; quad < quads; quad += sharers)
            peak = larger(peak, peak_of(load_quad(source, 4 * quad, the.key_size)));
        peak = over_lanes<Largest, 1, sharers>(peak);
        TARUCA_UNROLL(2)
        for (int quad = own_thread() % sharers; quad < quads; quad += sharers)
            put_operand(query, quad, load_quad(source, 4 * quad, the.key_size), peak);
        sync();
    }

    // Scales, biases and masks a lane's scores, which are from `first` on. Returns the warp's largest.
    TARUCA_DEVICE float adjust(Scores& scores, const Query& query, int first) const {
        const auto for_each_score = [&](const auto& change) {
            TARUCA_UNROLL()
            for (int own = 0; own < 4 * own_steps; ++own)
                change(scores[own / 4][own % 4], first + own / 4 * 16 + own_position(own % 4));
        };
        for_each_score([&](float& score, int /*index*/) { score *= query.unit * the.scale; });
        if (the.soft_cap != 0 || the.slopes != 0 || the.distance_bias != 0) {
            const int head = query.line % the.heads;
            for_each_score([&](float& score, int index) {
                score = biased_score(the, head, index - query.index, score);
            });
        }
        if (query.visible.first > first || query.visible.last < first + 16 * own_steps - 1) {
            for_each_score([&](float& score, int index) {
                if (index < query.visible.first || index > query.visible.last) score = unseen;
            });
        }
        float largest = unseen;
        for_each_score([&](float& score, int /*index*/) { largest = fmaxf(largest, score); });
        return over_lanes<Largest, 1, 4>(largest);
    }

    // A segment's weight is the sum of its pages', in order.
    TARUCA_DEVICE Total find_weights(Weights& weights, Scores& scores, float largest) const {
        const int query = lane() / 4;
        if constexpr (warps > 1) {
            if (lane() % 4 == 0) handover().totals[member()][query].largest = largest;
            sync();
            TARUCA_UNROLL()
            for (int page = 0; page < warps; ++page)
                largest = larger(largest, handover().totals[page][query].largest);
        }
        const float base = largest == unseen ? 0 : largest;  // so that what is unseen weighs 0
        Total total{largest, 0};
        TARUCA_UNROLL()
        for (int first = 0; first < own_steps; first += page_steps) {
            float sum = 0;
            TARUCA_UNROLL()
            for (int step = first; step < first + page_steps; ++step) {
                TARUCA_UNROLL()
                for (int index = 0; index < 4; ++index) {
                    scores[step][index] = exponential(scores[step][index] - base);
                    sum += scores[step][index];
                }
                weights[step] = Matmuls::operand_of(scores[step]);
            }
            total.weight += over_lanes<Sum, 1, 4>(sum);
        }
        if constexpr (warps > 1) {
            if (lane() % 4 == 0) handover().totals[member()][query].weight = total.weight;
            TARUCA_UNROLL()
            for (int step = 0; step < own_steps; ++step)
                handover().weights[member() * own_steps + step][lane()] = weights[step];
            sync();
            total.weight = 0;
            TARUCA_UNROLL()
            for (int page = 0; page < warps; ++page) total.weight += handover().totals[page][query].weight;
        }
        return total;
    }

    // From the lanes that have the scores of the query whose Columns these are.
    template <class Item>
    static TARUCA_DEVICE Item for_columns(const std::array<Item, octets>& by_octet, int index) {
        return shuffle(by_octet[index / 2], lane() ^ 4 * (lane() % 4 * 2 + index % 2));
    }

    // Turns a lane's scores, which are from `first` on, into weights, and merges their total or stores it.
    TARUCA_DEVICE Shares weigh(int octet, Scores& scores, int first, Weights& weights) {
        const Query query = queries()[own_query(octet)];
        const Total found = find_weights(weights, scores, adjust(scores, query, first));
        if (the.partials == 0) return totals[octet].merge(found);
        if (member() == 0 && lane() % 4 == 0 && 8 * octet + lane() / 4 < count)
            total_in(the, partial_of(the, query.line, place_in_wave)) = found;
        return {0, 1};
    }

    template <int columns>
    static TARUCA_DEVICE void blend(WeighedValues<columns, octets>& kept,
                                    const std::array<Shares, octets>& shares,
                                    WeighedValues<columns, octets> sums) {
        TARUCA_UNROLL()
        for (int index = 0; index < 2 * octets; ++index) {
            const Shares own = for_columns(shares, index);
            TARUCA_UNROLL()
            for (int eight = 0; eight < columns / 8; ++eight)
                kept.at(eight, index) = own.blend(kept.at(eight, index), sums.at(eight, index));
        }
    }

    template <int columns>
    TARUCA_DEVICE void store(WeighedValues<columns, octets> sums, int first_column) const {
        TARUCA_UNROLL()
        for (int index = 0; index < 2 * octets; ++index) {
            const float share = for_columns(totals, index).share();
            const int query = index / 2 * 8 + lane() % 4 * 2 + index % 2;
            const int own_line = line(smaller(query, count - 1));
            const Floats target = the.partials != 0 ? partial_of(the, own_line, place_in_wave)
                                                    : line_of(the.target, own_line, the.value_size);
            TARUCA_UNROLL()
            for (int eight = 0; eight < columns / 8; ++eight) {
                if (query < count && first_column + 8 * eight < the.value_size)
                    target[first_column + 8 * eight + lane() / 4] =
                        sums.at(eight, index) * (the.partials != 0 ? 1 : share);
            }
        }
    }

    // The last of a run's blocks to have written its results merges them all. It leaves the count at 0 again.
    TARUCA_DEVICE void merge_if_last(int block) const {
        TARUCA_SHARED bool is_last;
        if (the.arrivals == 0) return;
        sync_block();
        if (thread() == 0) {
            int& arrivals = global<int>(the.arrivals)[block / the.wave_size];
            fence_memory();
            is_last = atomic_add(arrivals, 1) == the.wave_size - 1;
            if (is_last) {
                arrivals = 0;
                fence_memory();
            }
        }
        sync_block();
        for (int query = warp(); is_last && query < count; query += workgroup_warps)
            merge_wave<warp_size>(the, line(query), lane());
    }

    const AttendLaunch& the;
    Bytes memory;
    Run run;
    int cache_head;
    int place_in_wave;
    int first_query;
    int count;
    std::array<Total, octets> totals{};  // of own_query()
};

}  // namespace taruca::cuda
