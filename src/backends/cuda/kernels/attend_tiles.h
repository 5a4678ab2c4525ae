#pragma once

#include "backends/cuda/kernels/attend_queries.h"
#include "backends/cuda/kernels/cache_tiles.h"

// A prompt's attention over an f16 cache, with heads of up to `max_size`. Four teams of one warp share each
// segment, whose tiles pass through two places in shared memory.
namespace taruca::cuda {

template <int max_size>
struct AttendTilesKernel : KernelOf<AttendLaunch> {
    static constexpr int min_blocks = 2;
    static constexpr int octets = max_size > 128 ? 1 : 2;
    static constexpr int key_pages = max_size > 128 ? 1 : 2;  // in a tile
    static constexpr int key_tiles = segment_pages / key_pages;
    static constexpr int value_tiles = max_size / tile_columns;
    static constexpr int tile_bytes = larger(key_pages * key_page_bytes(max_size), value_tile_bytes);
    static constexpr int teams_at = 2 * tile_bytes;
    using Queries = TeamQueries<TensorType::f16, octets, 1>;
    using Sums = WeighedValues<tile_columns, octets>;

    struct Places {
        int next = 0;

        TARUCA_DEVICE Bytes free() const { return shared() + next * tile_bytes; }

        // Waits for the tile that was last asked for, which frees the one before it.
        TARUCA_DEVICE Bytes take() {
            end_copy_batch();
            wait_for_copies(0);
            sync_block();
            const Bytes taken = free();
            next ^= 1;
            return taken;
        }
    };

    static TARUCA_DEVICE void run(const AttendLaunch& the, int block) {
        // The latest rows, which see the most, go first.
        Queries own(the, the.teams - (block + 1) * workgroup_warps + warp(),
                    shared() + (teams_at + warp() * Queries::shared_bytes(the)));
        const int first_query = own.first_query - warp() * Queries::max_queries;
        const int end_query =
            smaller(first_query + workgroup_warps * Queries::max_queries, own.run.count * own.sharers());
        if (first_query >= end_query) return;
        const Visible seen = own.seen_by(first_query, end_query);
        const Visible segments = own.segments_of(seen);
        if (segments.first > segments.last) return;
        Places places;
        fetch_keys<max_size, key_pages>(the, own.segment_of(seen, segments.first), 0, places.free());
        // A team without queries only helps to fetch.
        const bool works = own.count > 0;
        if (works) {
            own.describe_queries();
            own.copy_queries();
            own.stage_queries();
        }

        std::array<Sums, value_tiles> kept{};
        TARUCA_UNROLL(1)
        for (int number = segments.first; number <= segments.last; ++number) {
            const Segment segment = own.segment_of(seen, number);
            std::array<typename Queries::Scores, octets> scores{};
            TARUCA_UNROLL()
            for (int tile = 0; tile < key_tiles; ++tile) {
                constexpr int steps = key_pages * page_steps;
                const Bytes keys = places.take();
                if (tile + 1 < key_tiles) {
                    fetch_keys<max_size, key_pages>(the, segment, (tile + 1) * key_pages, places.free());
                } else {
                    fetch_values(the, segment, 0, places.free());
                }
                if (!works || !segment.meets(segment.start + 16 * steps * tile, 16 * steps)) continue;
                const auto found = score_keys<max_size, key_pages, octets>(
                    the.key_size, keys, [&](int octet) { return own.operands(own.own_query(octet)); });
                TARUCA_UNROLL()
                for (int index = 0; index < octets * steps; ++index)
                    scores[index / steps][tile * steps + index % steps] = found[index / steps][index % steps];
            }
            std::array<typename Queries::Weights, octets> weights{};
            std::array<Shares, octets> shares{};
            TARUCA_UNROLL()
            for (int octet = 0; works && octet < octets; ++octet)
                shares[octet] = own.weigh(octet, scores[octet], segment.start, weights[octet]);
            TARUCA_UNROLL()
            for (int tile = 0; tile < value_tiles; ++tile) {
                if (tile * tile_columns >= the.value_size) break;
                const Bytes values = places.take();
                if ((tile + 1) * tile_columns < the.value_size) {
                    fetch_values(the, segment, (tile + 1) * tile_columns, places.free());
                } else if (number < segments.last) {
                    fetch_keys<max_size, key_pages>(the, own.segment_of(seen, number + 1), 0, places.free());
                }
                if (!works) continue;
                Queries::blend(
                    kept[tile], shares,
                    weigh_values<tile_columns, octets>(
                        segment, values, 0, [&](int octet, int step) { return weights[octet][step]; }));
            }
        }
        TARUCA_UNROLL()
        for (int tile = 0; works && tile < value_tiles; ++tile) own.store(kept[tile], tile * tile_columns);
    }
};

}  // namespace taruca::cuda
