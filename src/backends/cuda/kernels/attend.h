#pragma once

#include "backends/cuda/kernels/attend_parts.h"
#include "backends/cuda/kernels/heads.h"

namespace taruca::cuda {

struct AttendLaunch : FusedAttendArguments {
    int teams;
    int block_teams;
};

// A team of warps takes 8 * octets queries of one KV head through their segments. Scores and sums stay in
// registers. A lone warp shares nothing. Four each score one page, hand round their weights, and each weigh a
// quarter of the columns. The expressions and their order are the same.
template <TensorType type, int octets, int warps>
class AttentionTeam {
public:
    static constexpr int max_queries = 8 * octets;

    static constexpr int shared_bytes(const AttendLaunch& the) {
        return stored_at(the) +
               (the.prepared_count > 1 ? head_bytes_of(the.key_size) + head_bytes_of(the.value_size) : 0);
    }

    TARUCA_DEVICE AttentionTeam(const AttendLaunch& the, int team, Bytes memory)
        : the_(the),
          memory_(memory),
          run_(global<Run>(the.runs)[team / the.blocks / the.wave_size / the.cache_heads]),
          cache_head_(team / the.blocks / the.wave_size % the.cache_heads),
          place_in_wave_(team / the.blocks % the.wave_size),
          first_query_(team % the.blocks * max_queries),
          count_(smaller(run_.count * (the.heads / the.cache_heads) - first_query_, max_queries)) {}

    TARUCA_DEVICE int count() const { return count_; }
    TARUCA_DEVICE int line(int query) const { return queries()[query].line; }

    TARUCA_DEVICE void run() {
        describe_queries();
        // A cross attention with no source sees nothing, and still takes one segment to write its zeros.
        const RowEntry& row = row_entry(the_.rows, run_.first);
        Visible seen = queries()[0].visible;
        for (int query = 1; query < count_; ++query)
            seen.last = larger(seen.last, queries()[query].visible.last);
        int first = seen.first / segment_positions;
        int last = larger(seen.last, seen.first) / segment_positions;
        const int of_row = clamped(row.index / segment_positions, first, last);
        if (the_.partials != 0) {
            const int own = first_of_wave(the_, row) + place_in_wave_;
            first = larger(first, own);
            last = smaller(last, own);
        }
        if (first > last) return;
        if constexpr (warps > 1) {
            if (the_.prepared_count > 0) prepare_heads(first <= of_row && of_row <= last);
        }
        stage_queries();
        TARUCA_UNROLL()
        for (int octet = 0; octet < octets; ++octet)
            totals_[octet] = first_total(the_, line(own_query(octet)) % the_.heads);
        TARUCA_UNROLL(1)
        for (int number = first; number <= last; ++number) {
            const int start = number * segment_positions;
            const Visible range{larger(seen.first, start), smaller(seen.last, start + segment_positions - 1)};
            add_segment({row, cache_head_, start, range}, number == first, number == last);
        }
    }

private:
    static_assert(warps == 1 || (warps == segment_pages && octets == 1));
    using Matmuls = AttentionMatmuls<type, octets>;
    using Columns = typename Matmuls::Columns;
    static constexpr int own_steps = segment_pages / warps * page_steps;
    static constexpr int kept_spans = 4 / warps;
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

    TARUCA_DEVICE Pointer<Query> queries() const { return memory_.as<Query>(); }
    TARUCA_DEVICE Handover& handover() const { return (memory_ + handover_at).template as<Handover>()[0]; }
    TARUCA_DEVICE Pointer<Words4> operands(int query) const {
        return (memory_ + operands_at).template as<Words4>() + query * stride_of(the_);
    }

    static TARUCA_DEVICE int member() { return warps > 1 ? warp() : 0; }
    static TARUCA_DEVICE int own_thread() { return warps > 1 ? thread() : lane(); }
    static TARUCA_DEVICE void sync() { warps > 1 ? sync_block() : sync_warp(); }

    // Whose scores a lane has. Places past the last query repeat it.
    TARUCA_DEVICE int own_query(int octet) const { return smaller(8 * octet + lane() / 4, count_ - 1); }

    TARUCA_DEVICE void describe_queries() const {
        const int sharers = the_.heads / the_.cache_heads;
        if (own_thread() < count_) {
            const int row = run_.first + (first_query_ + own_thread()) / sharers;
            const int head = cache_head_ * sharers + (first_query_ + own_thread()) % sharers;
            const RowEntry& entry = row_entry(the_.rows, row);
            queries()[own_thread()] = {row * the_.heads + head, entry.index, visible_to(the_, entry), 1};
        }
        sync();
    }

    // The block that will read the row's own key and value `stores` them. If several do, they write the same.
    TARUCA_DEVICE void prepare_heads(bool stores) const {
        const int heads = count_ + (stores ? the_.prepared_count - 1 : 0);
        TARUCA_UNROLL(1)
        for (int head = member(); head < heads; head += warps) {
            const int kind = larger(head + 1 - count_, 0);
            const Bytes values =
                kind == 0 ? operands(head).template as<std::byte>()
                          : memory_ + (stored_at(the_) + (kind - 1) * head_bytes_of(the_.key_size));
            const int own = kind == 0 ? line(head) : cache_head_;
            prepare_head(the_.prepared[kind], own, values.as<float>());
            if (kind > 0) store_head<type>(the_.prepared[kind], own, values.as<float>());
        }
        sync();
    }

    // A power of two brings each query's largest value near 1, so that none overflows a half.
    TARUCA_DEVICE void stage_queries() const {
        constexpr int sharers = warps * warp_size / max_queries;
        const int query = own_thread() / sharers;
        const int quads = query < count_ ? stride_of(the_) : 0;
        const Floats source = warps > 1 && the_.prepared_count > 0
                                  ? operands(query).template as<float>()
                                  : line_of(the_.queries, line(smaller(query, count_ - 1)), the_.key_size);
        uint32_t peak = 0;
        TARUCA_UNROLL(4)
        for (int quad = own_thread() % sharers; quad < quads; quad += sharers)
            peak = larger(peak, peak_of(load_quad(source, 4 * quad, the_.key_size)));
        const int exponent = clamped(static_cast<int>(over_lanes<Largest, 1, sharers>(peak) >> 23), 1, 253);
        if (query < count_ && own_thread() % sharers == 0)
            queries()[query].unit = bits_as<float>(exponent << 23);
        TARUCA_UNROLL(1)
        for (int quad = own_thread() % sharers; quad < quads; quad += sharers) {
            Quad values = load_quad(source, 4 * quad, the_.key_size);
            TARUCA_UNROLL()
            for (int index = 0; index < 4; ++index) values[index] *= bits_as<float>((254 - exponent) << 23);
            operands(query)[quad] = Matmuls::operand_of(values);
        }
        sync();
    }

    // Scales, biases and masks a lane's scores, which are from `first` on. Returns the warp's largest.
    TARUCA_DEVICE float adjust(Scores& scores, const Query& query, int first) const {
        const auto for_each_score = [&](const auto& change) {
            TARUCA_UNROLL()
            for (int own = 0; own < 4 * own_steps; ++own)
                change(scores[own / 4][own % 4], first + own / 4 * 16 + own_position(own % 4));
        };
        for_each_score([&](float& score, int /*index*/) { score = score * query.unit * the_.scale; });
        if (the_.soft_cap != 0 || the_.slopes != 0 || the_.distance_bias != 0) {
            const int head = query.line % the_.heads;
            for_each_score([&](float& score, int index) {
                score = biased_score(the_, head, index - query.index, score);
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
                    scores[step][index] = expf(scores[step][index] - base);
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

    // Between segments the sums of 128 columns wait in registers. Later ones wait in the target, where only
    // the same thread touches them.
    TARUCA_DEVICE void add_columns(const Columns& sums, const std::array<Shares, octets>& shares, int span,
                                   bool is_first, bool is_last) {
        const bool split = the_.partials != 0;
        const bool is_kept = span < kept_spans * warps;
        const int column = span * span_columns + lane() / 4 * 4;
        TARUCA_UNROLL()
        for (int index = 0; index < 2 * octets; ++index) {
            const int query = index / 2 * 8 + lane() % 4 * 2 + index % 2;
            const int own_line = line(smaller(query, count_ - 1));
            const int end = query < count_ ? the_.value_size : 0;
            Quad sum = sums[index];
            if (split) {
                store_quad(partial_of(the_, own_line, place_in_wave_), column, end, sum, 0);
                continue;
            }
            const Floats target = line_of(the_.target, own_line, the_.value_size);
            const Quad so_far = is_kept ? kept_[0][index] : load_quad(target, column, is_first ? 0 : end);
            const Shares own = for_columns(shares, index);
            TARUCA_UNROLL()
            for (int part = 0; part < 4; ++part) sum[part] = own.blend(so_far[part], sum[part]);
            if (is_kept) kept_[0][index] = sum;
            if (is_last) {
                const Total total = for_columns(totals_, index);
                TARUCA_UNROLL()
                for (int part = 0; part < 4; ++part) sum[part] = total.average(sum[part]);
            }
            if (is_last || !is_kept) store_quad(target, column, end, sum, 0);
        }
    }

    TARUCA_DEVICE void add_segment(const Segment& segment, bool is_first, bool is_last) {
        const int first = segment.start + member() * 16 * own_steps;
        std::array<Pointer<Words4>, octets> own_operands;
        TARUCA_UNROLL()
        for (int octet = 0; octet < octets; ++octet) own_operands[octet] = operands(own_query(octet));
        std::array<Scores, octets> scores;
        TARUCA_UNROLL()
        for (int step = 0; step < own_steps; step += page_steps) {
            const auto page = Matmuls::find_scores(the_, segment, first + 16 * step, own_operands);
            TARUCA_UNROLL()
            for (int index = 0; index < octets * page_steps; ++index)
                scores[index / page_steps][step + index % page_steps] =
                    page[index / page_steps][index % page_steps];
        }
        std::array<Bytes, segment_pages> heads{};
        TARUCA_UNROLL()
        for (int page = 0; page < segment_pages; ++page) {
            const int start = segment.start + page * page_positions;
            if (segment.meets(start, page_positions))
                heads[page] = head_in(the_.values, segment.row, cache_head_, start);
        }

        std::array<Weights, octets> weights;
        std::array<Shares, octets> shares;
        TARUCA_UNROLL()
        for (int octet = 0; octet < octets; ++octet) {
            const Query query = queries()[own_query(octet)];
            const Total found =
                find_weights(weights[octet], scores[octet], adjust(scores[octet], query, first));
            shares[octet] = totals_[octet].merge(found);
            if (the_.partials != 0 && member() == 0 && lane() % 4 == 0 && 8 * octet + lane() / 4 < count_)
                total_in(the_, partial_of(the_, query.line, place_in_wave_)) = found;
        }

        const auto weights_at = [&](int octet, int step) {
            if constexpr (warps > 1) {
                return handover().weights[step][lane()];
            } else {
                return weights[octet][step];
            }
        };
        const int spans = parts_of(the_.value_size, span_columns);
        TARUCA_UNROLL(1)
        for (int span = member(); span < larger(spans, kept_spans); span += warps) {
            if (span < spans)
                add_columns(Matmuls::weigh_values(the_, segment, heads, span, weights_at), shares, span,
                            is_first, is_last);
            // The kept sums take turns at the front, since an index would put them in memory.
            if (span >= kept_spans) continue;
            const Columns front = kept_[0];
            TARUCA_UNROLL()
            for (int later = 1; later < kept_spans; ++later) kept_[later - 1] = kept_[later];
            kept_[kept_spans - 1] = front;
        }
    }

    const AttendLaunch& the_;
    Bytes memory_;
    Run run_;
    int cache_head_;
    int place_in_wave_;
    int first_query_;
    int count_;
    std::array<Total, octets> totals_{};  // of own_query()
    std::array<Columns, kept_spans> kept_{};
};

// For many queries: each warp is a team. Neighbours read the same keys and values.
template <TensorType type>
struct AttendManyKernel : KernelOf<AttendLaunch> {
    using Team = AttentionTeam<type, 2, 1>;
    static constexpr int min_blocks = 2;

    static TARUCA_DEVICE void run(const AttendLaunch& the, int block) {
        const int number = block * the.block_teams + warp();
        if (number >= the.teams) return;
        Team team(the, number, shared() + warp() * Team::shared_bytes(the));
        if (team.count() > 0) team.run();
    }
};

// For few: the block is one team.
template <TensorType type>
struct AttendFewKernel : KernelOf<AttendLaunch> {
    using Team = AttentionTeam<type, 1, workgroup_warps>;
    static constexpr int min_blocks = 3;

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

    static TARUCA_DEVICE void run(const AttendLaunch& the, int block) {
        Team team(the, block, shared());
        if (team.count() <= 0) return;
        team.run();
        if (the.arrivals == 0 ||
            !is_last_to_arrive(global<int>(the.arrivals)[block / the.wave_size], the.wave_size))
            return;
        for (int query = warp(); query < team.count(); query += workgroup_warps)
            merge_wave<warp_size>(the, team.line(query), lane());
    }
};

}  // namespace taruca::cuda
