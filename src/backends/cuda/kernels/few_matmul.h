#pragma once

#include "backends/cuda/kernels/matmul_outputs.h"
#include "backends/cuda/launch.h"

// A matmul of up to eight items, which is bound by reading weights. Its blocks are few and last to the end,
// so a lone item is prepared only once or twice on each multiprocessor.
//
// A team of four warps takes a pair at a time. Each warp streams its slice through a ring of its own, so it
// waits for no other.
namespace taruca::cuda {

constexpr int max_few_teams = 2;
constexpr int max_few_stages = 4;
constexpr int max_few_lines = 32;  // batch_pairs * tile_size

template <TensorType type>
struct FewKernel : MatmulKernel<max_few_teams * fused_slices * warp_size> {
    static constexpr int min_blocks = 2;
    static constexpr bool starts_early = true;
    static constexpr int input_block = format_of(type).input_block;
    static constexpr int pair_bytes = WeightFetcher<type>::staged_bytes;

    // Shared memory holds the sums, as [slices][items][the batch's rows], the rings, and then any item that
    // the block prepares itself.
    static constexpr int slice_floats(const MatmulLaunch& the) {
        return the.tile_size * the.batch_pairs * pair_outputs;
    }
    static constexpr int stage_bytes(const MatmulLaunch& the) {
        return pair_bytes +
               (the.prepares ? 0 : parts_of(the.tile_size * input_chunk_bytes, line_bytes) * line_bytes);
    }
    static constexpr int ring_at(const MatmulLaunch& the, int warp) {
        return fused_slices * slice_floats(the) * 4 + warp * the.stages * stage_bytes(the);
    }
    static constexpr int prepared_at(const MatmulLaunch& the) {
        return ring_at(the, the.teams * fused_slices);
    }
    static constexpr int shared_bytes(const MatmulLaunch& the) {
        return prepared_at(the) + (the.prepares ? input_bytes(the.inputs.groups) : 0);
    }

    // The blocks fill the card once. With many tiles, of which some may be empty, they are smaller, and fill
    // it four times. Each gets as many teams as fit, and then as many stages.
    static MatmulLaunch planned(MatmulLaunch the, const Card& card) {
        constexpr int reserve = 2 << 10;  // for the driver and for a norm
        static_assert(
            shared_bytes({{}, few_fused_items, 0, 0, type, {}, 1, max_few_lines / few_fused_items, 2}) +
                reserve <=
            least_shared_bytes);
        static_assert(shared_bytes({{.prepares = true}, 1, 0, 0, type, {}, 1, max_few_lines, 2}) +
                          max_prepared_bytes + reserve <=
                      least_shared_bytes);
        const int together = the.prepares && card.shared_bytes >= 2 * least_shared_bytes ? 2 : 1;
        const int places = together * card.multiprocessors;
        const int tiles = the.matmul.tile_count;
        the.block_pairs = parts_of(the.pairs + the.pairs_beside,
                                   4 * tiles <= places ? places / tiles : parts_of(4 * places, tiles));
        const auto fits = [&](int teams, int stages) {
            the.teams = teams;
            the.batch_pairs = smaller(max_few_lines / the.tile_size / teams * teams, the.block_pairs);
            the.stages = stages;
            return shared_bytes(the) + reserve <= card.shared_bytes / together;
        };
        int teams = smaller(max_few_teams, the.block_pairs);
        while (!fits(teams, 2)) --teams;
        int stages =
            smaller(max_few_stages, parts_of(the.block_pairs, teams) * slice_chunks_of(the.matmul.matrix));
        while (!fits(teams, stages)) --stages;
        return the;
    }

    static TARUCA_DEVICE void run(const MatmulLaunch& the, int block) {
        if (the.prepares) return stream<true>(the, block);
        stream<false>(the, block);
    }

    // The next kernel's block can take the place of one that has ended, and wait there with its first
    // weights.
    template <bool prepares>
    static TARUCA_DEVICE void stream(const MatmulLaunch& the, int block) {
        const MatmulArguments& matmul = the.matmul;
        touch_arguments(the);
        if (matmul.tiles != 0 || matmul.choices != 0) await_earlier_kernel();
        const Tile tile = tile_of(the, block);
        if (tile.count == 0) return;
        const int team = warp() / fused_slices;
        const int own_slice = warp() % fused_slices;
        const int first_pair = block / matmul.tile_count * the.block_pairs;
        const int end_pair = smaller(first_pair + the.block_pairs, the.pairs);
        const int first_chunk = own_slice * slice_chunks_of(matmul.matrix);
        const int end_chunk = smaller(first_chunk + slice_chunks_of(matmul.matrix), chunks_of(matmul.matrix));
        const Bytes ring = shared() + ring_at(the, warp());
        const int stride = stage_bytes(the);

        // The weights are on their way before the earlier kernel has ended.
        WeightFetcher<type> weights(the, tile.layer);
        int pair_ahead = first_chunk < end_chunk && team < the.teams ? first_pair + team : end_pair;
        int chunk_ahead = first_chunk;
        weights.aim(pair_ahead);
        const auto fetch_weights = [&](Bytes stage) {
            weights.template fetch<start_streaming_copy>(stage, chunk_ahead);
            if (++chunk_ahead < end_chunk) return;
            chunk_ahead = first_chunk;
            pair_ahead += the.teams;
            weights.aim(pair_ahead);
        };
        int filled = 0;
        TARUCA_UNROLL(1)
        for (; filled < the.stages && pair_ahead < end_pair; ++filled) {
            fetch_weights(ring + filled * stride);
            if constexpr (prepares) end_copy_batch();
        }
        for (int stage = filled; prepares && stage < the.stages; ++stage) end_copy_batch();
        const auto await = [&] {
            await_earlier_kernel();
            // The next matmul's first weights should come when memory would otherwise idle. With several
            // items, a short kernel comes before it.
            if (pair_ahead >= end_pair || !prepares) admit_next_kernel();
        };
        const InputFetcher<input_block, warp_size, 2> inputs(matmul, tile, lane());
        const auto fetch_inputs = [&](Bytes stage, int chunk) {
            inputs.fetch(chunk,
                         [&](int place) { return staged_item(stage + pair_bytes, the.tile_size, place); });
        };
        const Bytes prepared = shared() + prepared_at(the);
        if constexpr (prepares) {
            const InputPreparer<true> preparer(the.inputs, input_block, 0);
            static_assert(InputPreparer<true>::threads == threads);
            const int item = item_of(matmul, tile, 0) / matmul.items_per_input;
            await();
            preparer.run<4>(item, the.inputs.width, prepared);
            sync_block();
        } else {
            await();
            TARUCA_UNROLL(1)
            for (int stage = 0, chunk = first_chunk; stage < the.stages; ++stage) {
                if (stage < filled) fetch_inputs(ring + stage * stride, chunk);
                end_copy_batch();
                chunk = chunk + 1 < end_chunk ? chunk + 1 : first_chunk;
            }
        }

        int stage = 0;
        const auto sum_slice = [&] {
            Quad sums{};
            TARUCA_UNROLL(1)
            for (int chunk = first_chunk; chunk < end_chunk; ++chunk) {
                const Bytes staged = ring + stage * stride;
                wait_for_copies(the.stages - 1);
                sync_warp();
                const InputChunk lone = chunk_in(prepared, matmul.matrix.groups, chunk);
                if constexpr (prepares && input_block == 256) {
                    add_whole_block_of_one<type>(sums, staged, matmul.matrix.codebook, lone);
                } else {
                    add_chunk<type>(sums, read_chunk<type>(staged, matmul.matrix.codebook), [&](int place) {
                        if constexpr (prepares) return StagedItem{lone, 0};
                        return staged_item(staged + pair_bytes, the.tile_size,
                                           smaller(place, tile.count - 1));
                    });
                }
                sync_warp();
                if (pair_ahead < end_pair) {
                    if constexpr (!prepares) fetch_inputs(staged, chunk_ahead);
                    fetch_weights(staged);
                    if (pair_ahead >= end_pair) admit_next_kernel();
                }
                end_copy_batch();
                stage = stage + 1 == the.stages ? 0 : stage + 1;
            }
            return sums;
        };
        const auto sums_at = [&](int slice, int place, int row) {
            return shared<float>() +
                   (slice * slice_floats(the) + place * the.batch_pairs * pair_outputs + row);
        };
        TARUCA_UNROLL(1)
        for (int batch = first_pair; batch < end_pair; batch += the.batch_pairs) {
            const int pairs = smaller(the.batch_pairs, end_pair - batch);
            if (batch > first_pair) sync_block();
            TARUCA_UNROLL(1)
            for (int pair = team; team < the.teams && pair < pairs; pair += the.teams) {
                const Quad sums = sum_slice();
                TARUCA_UNROLL()
                for (int index = 0; index < 4; ++index) {
                    const int place = 2 * own_seat().quarter + index % 2;
                    const int row = pair * pair_outputs + index / 2 * strip_outputs + own_seat().output;
                    if (place < tile.count) sums_at(own_slice, place, row)[0] = sums[index];
                }
            }
            sync_block();
            finish_outputs<threads, 1>(the, tile, batch, pairs, [&](int place, int row) {
                return sum_of_slices(
                    [&](int slice) { return sums_at(slice, place, row).template as<Quad>()[0]; });
            });
        }
    }
};

}  // namespace taruca::cuda
