#pragma once

#include "backends/cuda/kernels/attend_queries.h"

// Attention that reads keys and values straight from their pages, of any type and size.
namespace taruca::cuda {

// Takes a team's queries through their segments. Of four warps, each weighs a quarter of the columns.
template <TensorType type, int octets, int warps>
class AttentionTeam {
public:
    using Queries = TeamQueries<type, octets, warps>;

    TARUCA_DEVICE AttentionTeam(const AttendLaunch& the, int team, Bytes memory)
        : the_(the), own_(the, team, memory) {}

    TARUCA_DEVICE const Queries& queries() const { return own_; }

    // It calls await_earlier_kernel() once it has asked for all that does not depend on that.
    TARUCA_DEVICE void run() {
        own_.describe_queries();
        const Visible seen = own_.seen_by(own_.first_query, own_.first_query + own_.count);
        const Visible segments = own_.segments_of(seen);
        if (segments.first <= segments.last) own_.prefetch(own_.segment_of(seen, segments.first));
        await_earlier_kernel();
        admit_next_kernel();
        if (segments.first > segments.last) return;
        if (warps > 1 && the_.prepared_count > 0) {
            prepare_heads(own_.has_own_position(seen, segments));
        } else {
            own_.copy_queries();
        }
        own_.stage_queries();
        TARUCA_UNROLL(1)
        for (int number = segments.first; number <= segments.last; ++number) {
            if (number < segments.last) own_.prefetch(own_.segment_of(seen, number + 1));
            add_segment(own_.segment_of(seen, number), number == segments.first, number == segments.last);
        }
    }

private:
    using Matmuls = AttentionMatmuls<type, octets>;
    using Columns = typename Matmuls::Columns;
    static constexpr int kept_spans = 4 / warps;

    TARUCA_DEVICE void prepare_heads(bool stores) const {
        const int heads = own_.count + (stores ? the_.prepared_count - 1 : 0);
        TARUCA_UNROLL(1)
        for (int head = warp(); head < heads; head += warps) {
            const int kind = larger(head + 1 - own_.count, 0);
            const Bytes values =
                kind == 0
                    ? own_.operands(head).template as<std::byte>()
                    : own_.memory + (Queries::stored_at(the_) + (kind - 1) * head_bytes_of(the_.key_size));
            const int own = kind == 0 ? own_.line(head) : own_.cache_head;
            prepare_head(the_.prepared[kind], own, values.as<float>());
            if (kind > 0) store_head<type>(the_.prepared[kind], own, values.as<float>());
        }
        sync_block();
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
            const int own_line = own_.line(smaller(query, own_.count - 1));
            const int end = query < own_.count ? the_.value_size : 0;
            Quad sum = sums[index];
            if (split) {
                store_quad(partial_of(the_, own_line, own_.place_in_wave), column, end, sum, 0);
                continue;
            }
            const Floats target = line_of(the_.target, own_line, the_.value_size);
            const Quad so_far = is_kept ? kept_[0][index] : load_quad(target, column, is_first ? 0 : end);
            const Shares own = Queries::for_columns(shares, index);
            TARUCA_UNROLL()
            for (int part = 0; part < 4; ++part) sum[part] = own.blend(so_far[part], sum[part]);
            if (is_kept) kept_[0][index] = sum;
            if (is_last) {
                const Total total = Queries::for_columns(own_.totals, index);
                TARUCA_UNROLL()
                for (int part = 0; part < 4; ++part) sum[part] *= total.share();
            }
            if (is_last || !is_kept) store_quad(target, column, end, sum, 0);
        }
    }

    TARUCA_DEVICE void add_segment(const Segment& segment, bool is_first, bool is_last) {
        const int first = segment.start + Queries::member() * 16 * Queries::own_steps;
        std::array<Pointer<Words4>, octets> own_operands;
        TARUCA_UNROLL()
        for (int octet = 0; octet < octets; ++octet)
            own_operands[octet] = own_.operands(own_.own_query(octet));
        std::array<typename Queries::Scores, octets> scores;
        TARUCA_UNROLL()
        for (int step = 0; step < Queries::own_steps; step += page_steps) {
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
                heads[page] = head_in(the_.values, segment.row, own_.cache_head, start);
        }

        std::array<typename Queries::Weights, octets> weights;
        std::array<Shares, octets> shares;
        TARUCA_UNROLL()
        for (int octet = 0; octet < octets; ++octet)
            shares[octet] = own_.weigh(octet, scores[octet], first, weights[octet]);

        const auto weights_at = [&](int octet, int step) {
            if constexpr (warps > 1) {
                return own_.handover().weights[step][lane()];
            } else {
                return weights[octet][step];
            }
        };
        const int spans = parts_of(the_.value_size, span_columns);
        TARUCA_UNROLL(1)
        for (int span = Queries::member(); span < larger(spans, kept_spans); span += warps) {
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
    Queries own_;
    std::array<Columns, kept_spans> kept_{};
};

// For many queries: each warp is a team. Neighbours read the same keys and values.
template <TensorType type>
struct AttendManyKernel : KernelOf<AttendLaunch> {
    using Team = AttentionTeam<type, 2, 1>;
    using Queries = typename Team::Queries;
    static constexpr int min_blocks = 2;

    static TARUCA_DEVICE void run(const AttendLaunch& the, int block) {
        const int number = block * the.block_teams + warp();
        if (number >= the.teams) return;
        Team team(the, number, shared() + warp() * Queries::shared_bytes(the));
        if (team.queries().count > 0) team.run();
    }
};

// For few: the block is one team.
template <TensorType type>
struct AttendFewKernel : KernelOf<AttendLaunch> {
    using Team = AttentionTeam<type, 1, workgroup_warps>;
    using Queries = typename Team::Queries;
    static constexpr int min_blocks = 3;
    static constexpr bool starts_early = true;

    static TARUCA_DEVICE void run(const AttendLaunch& the, int block) {
        Team team(the, block, shared());
        if (team.queries().count <= 0) return await_earlier_kernel();
        team.run();
        team.queries().merge_if_last(block);
    }
};

}  // namespace taruca::cuda
