#pragma once

#include "backends/cuda/kernels/attend_queries.h"
#include "backends/cuda/kernels/plain_heads.h"

// Attention of up to eight queries over an f16 cache, with heads of up to `max_size`. A block holds a whole
// segment in shared memory. Each of its warps scores a page, and weighs a quarter of the columns.
namespace taruca::cuda {

template <int max_size>
struct AttendDecodeKernel : KernelOf<AttendLaunch> {
    static_assert(max_size <= PlainHead::max_size);
    static constexpr int min_blocks = 2;
    static constexpr bool starts_early = true;
    static constexpr int own_columns = max_size / workgroup_warps;
    static constexpr int values_at = segment_pages * key_page_bytes(max_size);
    static constexpr int teams_at = values_at + max_size / tile_columns * value_tile_bytes;
    using Queries = TeamQueries<TensorType::f16, 1, workgroup_warps>;

    static constexpr bool suits(const AttendLaunch& the) {
        for (int kind = 0; kind < the.prepared_count; ++kind) {
            if (!PlainHead::suits(the.prepared[kind])) return false;
        }
        return suits_tiles(the, max_size);
    }

    static TARUCA_DEVICE Bytes tile_with(int column) {
        return shared() + (values_at + column / tile_columns * value_tile_bytes);
    }

    static TARUCA_DEVICE void fetch(const AttendLaunch& the, const Segment& segment) {
        fetch_keys<max_size, segment_pages>(the, segment, 0, shared());
        TARUCA_UNROLL()
        for (int column = 0; column < max_size; column += tile_columns)
            fetch_values(the, segment, column, tile_with(column));
    }

    static TARUCA_DEVICE void await_tiles() {
        end_copy_batch();
        wait_for_copies(0);
        sync_block();
    }

    // The row's own heads. The first segment is on its way, and gets the row's key and value too. A warp has
    // two queries and perhaps one of those.
    static TARUCA_DEVICE void prepare_heads(const Queries& own, const Segment& first, bool stores) {
        const AttendLaunch& the = own.the;
        const int kind = smaller(1 + warp(), the.prepared_count - 1);
        stores = stores && 1 + warp() < the.prepared_count;
        const HeadArguments& stored = the.prepared[kind];
        std::array<PlainHead, 3> heads;
        TARUCA_UNROLL()
        for (int turn = 0; turn < 2; ++turn)
            heads[turn] = PlainHead(the.prepared[0], first.row,
                                    own.line(smaller(warp() + turn * workgroup_warps, own.count - 1)));
        heads[2] = PlainHead(stored, first.row, own.cache_head);
        stores = stores && heads[2].is_real();
        const int place = first.row.index - first.start;
        Pointer<Words2> cell{};
        if (stores) {
            const Slot slot{head_in(stored.part, first.row, own.cache_head, first.row.index),
                            first.row.index % page_positions};
            cell = slot.head.as<Words2>() + slot.cell(stored.part, lane());
        }
        const Bytes copy = kind == 1 ? shared() + (place / page_positions * key_page_bytes(max_size) +
                                                   key_at(lane(), place % page_positions))
                                     : tile_with(4 * lane()) + value_at(place, 4 * lane() % tile_columns);
        const bool copies = stores && first.meets(first.row.index, 1);
        await_tiles();
        await_earlier_kernel();
        admit_next_kernel();

        std::array<Quad, 3> values;
        TARUCA_UNROLL()
        for (int turn = 0; turn < 3; ++turn) values[turn] = heads[turn].load();
        TARUCA_UNROLL()
        for (int turn = 0; turn < 3; ++turn) values[turn] = heads[turn].prepare(values[turn]);
        TARUCA_UNROLL()
        for (int turn = 0; turn < 2; ++turn) {
            const int query = warp() + turn * workgroup_warps;
            const uint32_t peak = largest_in_warp(heads[turn].is_real() ? peak_of(values[turn]) : 0);
            if (query < own.count && heads[turn].is_real())
                own.put_operand(query, lane(), values[turn], peak);
        }
        if (stores) cell[0] = saturated_halves(values[2]);
        if (copies) copy.as<Words2>()[0] = saturated_halves(values[2]);
        sync_block();
    }

    static TARUCA_DEVICE void run(const AttendLaunch& the, int block) {
        touch_arguments(the);
        Queries own(the, block, shared() + teams_at);
        if (own.count <= 0) return await_earlier_kernel();
        own.describe_queries();
        const Visible seen = own.seen_by(own.first_query, own.first_query + own.count);
        const Visible segments = own.segments_of(seen);
        if (segments.first > segments.last) {
            await_earlier_kernel();
            return own.merge_if_last(block);
        }
        const Segment first = own.segment_of(seen, segments.first);
        if (the.prepared_count > 0) {
            Segment written = first;
            if (the.prepared_count == 1) await_earlier_kernel();  // which may be writing the row's key
            if (the.prepared_count > 1 && first.range.last == first.row.index) --written.range.last;
            fetch(the, written);
            prepare_heads(own, first, own.has_own_position(seen, segments));
        } else {
            own.prefetch(first);
            await_earlier_kernel();
            admit_next_kernel();
            fetch(the, first);
            own.copy_queries();
            own.stage_queries();
        }

        WeighedValues<own_columns, 1> kept{};
        TARUCA_UNROLL(1)
        for (int number = segments.first;;) {
            const Segment segment = own.segment_of(seen, number);
            if (number < segments.last) own.prefetch(own.segment_of(seen, number + 1));
            auto scores =
                score_keys<max_size, 1, 1>(the.key_size, shared() + warp() * key_page_bytes(max_size),
                                           [&](int octet) { return own.operands(own.own_query(octet)); });
            typename Queries::Weights weights;
            const Shares shares = own.weigh(0, scores[0], segment.start + warp() * page_positions, weights);
            Queries::blend(
                kept, {shares},
                weigh_values<own_columns, 1>(
                    segment, tile_with(warp() * own_columns), warp() * own_columns % tile_columns,
                    [&](int /*octet*/, int step) { return own.handover().weights[step][lane()]; }));
            if (++number > segments.last) break;
            sync_block();
            fetch(the, own.segment_of(seen, number));
            await_tiles();
        }
        own.store(kept, warp() * own_columns);
        own.merge_if_last(block);
    }
};

}  // namespace taruca::cuda
