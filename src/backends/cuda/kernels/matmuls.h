#pragma once

#include <type_traits>

#include "backends/cuda/kernels/warpgroups.h"

namespace taruca::cuda {

// Queries, keys and values share a grid.
template <int threads>
using MatmulKernel = KernelOf<MatmulLaunch, threads, 3>;

// Up to eight items, bound by reading weights. Each warp streams one slice of the block's pairs through a
// ring of its own, so it waits for no other.
template <TensorType type>
struct FewKernel : MatmulKernel<workgroup_size> {
    static_assert(fused_slices == workgroup_warps);
    static constexpr int min_blocks = 4;
    static constexpr bool starts_early = true;
    static constexpr int max_lines = few_fused_items;  // block_pairs * tile_size
    static constexpr int input_block = format_of(type).input_block;
    static constexpr int pair_bytes = 2 * WeightFetcher<type>::strip_bytes;
    static constexpr int slice_floats = max_lines * pair_outputs;

    // Shared memory holds the sums, as [slices][items][the block's rows], the rings, and then any item that
    // the block prepares itself.
    static constexpr int stage_bytes(const MatmulLaunch& the) {
        return pair_bytes + (the.prepares ? 0 : the.tile_size * input_chunk_bytes);
    }
    static constexpr int ring_at(const MatmulLaunch& the, int slice) {
        return fused_slices * slice_floats * 4 + slice * the.stages * stage_bytes(the);
    }
    static constexpr int shared_bytes(const MatmulLaunch& the) {
        return ring_at(the, fused_slices) + (the.prepares ? input_bytes(the.inputs.groups) : 0);
    }

    static TARUCA_DEVICE void run(const MatmulLaunch& the, int block) {
        const MatmulArguments& matmul = the.matmul;
        if (matmul.tiles != 0 || matmul.choices != 0) await_earlier_kernel();
        const Tile tile = tile_of(the, block);
        if (tile.count == 0) return;
        const int first_pair = block / matmul.tile_count * the.block_pairs;
        const int end_pair = smaller(first_pair + the.block_pairs, the.pairs);
        const int first_chunk = warp() * slice_chunks_of(matmul.matrix);
        const int end_chunk = smaller(first_chunk + slice_chunks_of(matmul.matrix), chunks_of(matmul.matrix));
        const Bytes ring = shared() + ring_at(the, warp());
        const int stride = stage_bytes(the);

        // The weights are on their way before the earlier kernel has ended.
        WeightFetcher<type> weights(matmul.matrix);
        int pair_ahead = first_chunk < end_chunk ? first_pair : end_pair;
        int chunk_ahead = first_chunk;
        const auto fetch_weights = [&](Bytes stage) {
            if (chunk_ahead == first_chunk) weights.aim(the, tile.layer, pair_ahead);
            weights.fetch(stage, chunk_ahead);
            if (++chunk_ahead < end_chunk) return;
            chunk_ahead = first_chunk;
            ++pair_ahead;
        };
        int filled = 0;
        TARUCA_UNROLL(1)
        for (; filled < the.stages && pair_ahead < end_pair; ++filled) fetch_weights(ring + filled * stride);

        await_earlier_kernel();
        const InputFetcher<input_block> inputs(matmul, tile, lane());
        TARUCA_UNROLL(1)
        for (int stage = 0; stage < the.stages; ++stage) {
            if (stage < filled)
                inputs.fetch(ring + (stage * stride + pair_bytes),
                             first_chunk + stage % (end_chunk - first_chunk));
            end_copy_batch();
        }
        const Bytes prepared = shared() + ring_at(the, fused_slices);
        if (the.prepares) {
            prepare_inputs(the.inputs, input_block, item_of(matmul, tile, 0) / matmul.items_per_input, 0,
                           the.inputs.width, prepared);
            sync_block();
        }

        const int rows = the.block_pairs * pair_outputs;
        int stage = 0;
        TARUCA_UNROLL(1)
        for (int pair = first_pair; pair < end_pair; ++pair) {
            Quad sums{};
            TARUCA_UNROLL(1)
            for (int chunk = first_chunk; chunk < end_chunk; ++chunk) {
                const Bytes staged = ring + stage * stride;
                const Bytes items = the.prepares ? prepared + chunk * input_chunk_bytes : staged + pair_bytes;
                wait_for_copies(the.stages == 2 ? 1 : 2);
                sync_warp();
                add_chunk<type>(sums, read_chunk<type>(staged, matmul.matrix.codebook), [&](int place) {
                    place = smaller(place, tile.count - 1);
                    return StagedItem{items + place * input_chunk_bytes, place};
                });
                sync_warp();
                if (pair_ahead < end_pair) {
                    inputs.fetch(staged + pair_bytes, chunk_ahead);
                    fetch_weights(staged);
                }
                end_copy_batch();
                stage = stage + 1 == the.stages ? 0 : stage + 1;
            }
            TARUCA_UNROLL()
            for (int index = 0; index < 4; ++index) {
                const int place = 2 * own_seat().quarter + index % 2;
                const int row =
                    (pair - first_pair) * pair_outputs + index / 2 * strip_outputs + own_seat().output;
                if (place < tile.count)
                    shared<float>()[warp() * slice_floats + place * rows + row] = sums[index];
            }
        }
        sync_block();
        finish_outputs<threads>(the, tile, first_pair, [&](int place, int row) {
            return sum_of_slices(
                [&](int slice) { return shared<Quad>()[(slice * slice_floats + place * rows + row) / 4]; });
        });
    }
};

// The usual mixes give some layers' values more bits than their queries and keys.
template <TensorType type>
struct FewBesideQ6Kernel : MatmulKernel<workgroup_size> {
    static constexpr int min_blocks = 4;
    static constexpr bool starts_early = true;

    static TARUCA_DEVICE void run(const MatmulLaunch& the, int block) {
        if (the.type == type) return FewKernel<type>::run(the, block);
        FewKernel<TensorType::q6_k>::run(the, block);
    }
};

// FusedMatmulArguments::partials.
TARUCA_DEVICE Floats partial_sums(const MatmulLaunch& the, int slice, int item) {
    return line_of(the.partials, slice * the.matmul.row_count + item, the.pairs * pair_outputs);
}

// Up to 8 * octets items, bound by arithmetic. Each of eight warps takes a pair through all its slices, or
// with `partials` through one. It unpacks a chunk into registers, which frees its place for the next.
template <TensorType type, int octets, bool by_warpgroups = false>
struct ManyKernel : MatmulKernel<many_fused_pairs * warp_size> {
    static constexpr bool uses_wgmma = by_warpgroups;
    static constexpr int pairs = many_fused_pairs;
    static constexpr int input_block = format_of(type).input_block;
    static constexpr int min_blocks = octets <= 4 && input_block == 256 && !format_of(type).in_halves ? 2 : 1;
    static constexpr int pair_bytes = 2 * WeightFetcher<type>::strip_bytes;
    static constexpr int stage_bytes = 8 * octets * input_chunk_bytes;
    static constexpr int sum_stride = pairs * pair_outputs + 4;  // which spreads the stores over the banks
    using Sums = std::array<Quad, octets>;

    // The weights and two stages of inputs, and later in their place the sums.
    static constexpr int shared_bytes(const MatmulLaunch& /*the*/) {
        return larger(pairs * pair_bytes + 2 * stage_bytes, 8 * octets * sum_stride * 4);
    }

    static TARUCA_DEVICE auto unpack(Bytes staged, Address codebook) {
        if constexpr (by_warpgroups) {
            return read_wide_chunk<type>(staged);
        } else {
            return read_chunk<type>(staged, codebook);
        }
    }

    static TARUCA_DEVICE void add_items(Sums& sums, const WideChunk& weights, Bytes items, int /*count*/) {
        add_wide_chunk<type>(sums, weights, items);
    }

    // Places past the tile's end hold anything, which reaches only their own sums.
    static TARUCA_DEVICE void add_items(Sums& sums, const PairChunk& weights, Bytes items, int count) {
        TARUCA_UNROLL()
        for (int octet = 0; octet < octets; ++octet) {
            if (octet % 2 == 0 && 8 * octet >= count) break;
            add_chunk<type>(sums[octet], weights, [&](int place) {
                return StagedItem{items + (8 * octet + place) * input_chunk_bytes, place};
            });
        }
    }

    // Calls `use(place, row, sum)` for each of a lane's sums, where `row` is among the block's.
    template <class Use>
    static TARUCA_DEVICE void for_each_sum(const Sums& sums, const Use& use) {
        TARUCA_UNROLL()
        for (int index = 0; index < 4 * octets; ++index)
            use(index / 4 * 8 + 2 * own_seat().quarter + index % 2,
                warp() * pair_outputs + index % 4 / 2 * strip_outputs + own_seat().output,
                sums[index / 4][index % 4]);
    }

    static TARUCA_DEVICE void run(const MatmulLaunch& the, int block) {
        const MatmulArguments& matmul = the.matmul;
        const Tile tile = tile_of(the, block);
        if (tile.count == 0) return;
        const int pair_blocks = parts_of(the.pairs, pairs);
        const int first_pair = block / matmul.tile_count % pair_blocks * pairs;
        const int first_slice = block / matmul.tile_count / pair_blocks;
        const bool has_pair = first_pair + warp() < the.pairs;
        const bool multiplies = has_pair || by_warpgroups;
        const int slice_chunks = slice_chunks_of(matmul.matrix);
        const int first_chunk = first_slice * slice_chunks;
        const int end_chunk = smaller(first_chunk + slice_chunks * (the.partials != 0 ? 1 : fused_slices),
                                      chunks_of(matmul.matrix));

        const Bytes staged = shared() + warp() * pair_bytes;
        const auto items_of = [](int chunk) {
            return shared() + (pairs * pair_bytes + (chunk & 1) * stage_bytes);
        };
        WeightFetcher<type> weights(matmul.matrix);
        weights.aim(the, tile.layer, first_pair + warp());
        const std::conditional_t<by_warpgroups, WideInputFetcher, InputFetcher<input_block>> inputs(
            matmul, tile, thread());
        if (first_chunk < end_chunk) {
            if (multiplies) weights.fetch(staged, first_chunk);
            inputs.fetch(items_of(first_chunk), first_chunk);
        }
        Sums totals{};
        TARUCA_UNROLL(1)
        for (int first = first_chunk; first < end_chunk; first += slice_chunks) {
            Sums sums{};
            TARUCA_UNROLL(1)
            for (int chunk = first; chunk < smaller(first + slice_chunks, end_chunk); ++chunk) {
                end_copy_batch();
                wait_for_copies(0);
                if constexpr (by_warpgroups) show_copies_to_warpgroups();
                sync_block();
                if (chunk + 1 < end_chunk) inputs.fetch(items_of(chunk + 1), chunk + 1);
                if (!multiplies) continue;
                const auto unpacked = unpack(staged, matmul.matrix.codebook);
                sync_warp();
                if (chunk + 1 < end_chunk) weights.fetch(staged, chunk + 1);
                add_items(sums, unpacked, items_of(chunk), tile.count);
            }
            TARUCA_UNROLL()
            for (int octet = 0; octet < octets; ++octet) totals[octet] = plus(totals[octet], sums[octet]);
        }

        if (the.partials != 0) {
            for_each_sum(totals, [&](int place, int row, float sum) {
                if (has_pair && place < tile.count)
                    partial_sums(the, first_slice, tile.first + place)[first_pair * pair_outputs + row] = sum;
            });
            return;
        }
        sync_block();
        for_each_sum(totals,
                     [](int place, int row, float sum) { shared<float>()[place * sum_stride + row] = sum; });
        sync_block();
        finish_outputs<threads>(the, tile, first_pair, [](int place, int row) {
            return shared<Quad>()[(place * sum_stride + row) / 4];
        });
    }
};

// Follows a matmul with `partials`. A block takes some pairs of one row.
struct SumSlicesKernel : MatmulKernel<workgroup_size> {
    static constexpr int pairs = 4 * threads / pair_outputs;

    static TARUCA_DEVICE void run(const MatmulLaunch& the, int block) {
        const int item = block % the.matmul.row_count;
        const int first_pair = block / the.matmul.row_count * pairs;
        finish_outputs<threads>(the, {0, item, 1}, first_pair, [&](int /*place*/, int row) {
            return sum_of_slices([&](int slice) {
                return partial_sums(the, slice, item).as<Quad>()[(first_pair * pair_outputs + row) / 4];
            });
        });
    }
};

}  // namespace taruca::cuda
