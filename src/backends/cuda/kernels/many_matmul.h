#pragma once

#include "backends/cuda/kernels/matmul_outputs.h"

// Matmuls of many items, which are bound by arithmetic.
namespace taruca::cuda {

// FusedMatmulArguments::partials.
TARUCA_DEVICE Floats partial_sums(const MatmulLaunch& the, int slice, int item) {
    return line_of(the.partials, slice * the.matmul.row_count + item, the.pairs * pair_outputs);
}

// What a block of eight warps has to do. Each takes a pair through all its slices, or with `partials` through
// one.
struct ManyBlock {
    static constexpr int pairs = many_fused_pairs;
    static constexpr int threads = pairs * warp_size;
    static constexpr int sum_stride = pairs * pair_outputs + 4;  // which spreads the stores over the banks

    TARUCA_DEVICE ManyBlock(const MatmulLaunch& the, int block)
        : tile(tile_of(the, block)),
          first_pair(block / the.matmul.tile_count % parts_of(the.pairs, pairs) * pairs),
          first_slice(block / the.matmul.tile_count / parts_of(the.pairs, pairs)),
          slice_chunks(slice_chunks_of(the.matmul.matrix)),
          first_chunk(first_slice * slice_chunks),
          end_chunk(smaller(first_chunk + slice_chunks * (the.partials != 0 ? 1 : fused_slices),
                            chunks_of(the.matmul.matrix))) {}

    // `totals` are a lane's, for each eight items. They overwrite the start of shared memory.
    template <size_t octets>
    TARUCA_DEVICE void finish(const MatmulLaunch& the, const std::array<Quad, octets>& totals) const {
        sync_block();
        TARUCA_UNROLL()
        for (int index = 0; index < 4 * static_cast<int>(octets); ++index) {
            const int place = index / 4 * 8 + 2 * own_seat().quarter + index % 2;
            const int row = warp() * pair_outputs + index % 4 / 2 * strip_outputs + own_seat().output;
            shared<float>()[place * sum_stride + row] = totals[index / 4][index % 4];
        }
        sync_block();
        const auto sums_at = [](int place, int row) {
            return shared<Quad>()[(place * sum_stride + row) / 4];
        };
        if (the.partials == 0) return finish_outputs<threads, 4>(the, tile, first_pair, pairs, sums_at);
        if (first_pair + 4 * lane() / pair_outputs >= the.pairs) return;
        for (int place = warp(); place < tile.count; place += pairs) {
            (partial_sums(the, first_slice, tile.first + place) + first_pair * pair_outputs)
                .as<Quad>()[lane()] = sums_at(place, 4 * lane());
        }
    }

    Tile tile;
    int first_pair;
    int first_slice;
    int slice_chunks;
    int first_chunk;
    int end_chunk;
};

// Up to 8 * octets items. A warp unpacks a chunk into registers, which frees its place for the next.
template <TensorType type, int octets>
struct ManyKernel : MatmulKernel<ManyBlock::threads> {
    static constexpr int input_block = format_of(type).input_block;
    static constexpr int min_blocks = octets <= 4 && input_block == 256 && !format_of(type).in_halves ? 2 : 1;
    static constexpr int pair_bytes = WeightFetcher<type>::staged_bytes;
    static constexpr int stage_bytes = 8 * octets * input_chunk_bytes;
    using Sums = std::array<Quad, octets>;

    // The weights and two stages of inputs, and later in their place the sums.
    static constexpr int shared_bytes =
        larger(ManyBlock::pairs * pair_bytes + 2 * stage_bytes, 8 * octets * ManyBlock::sum_stride * 4);

    // Places past the tile's end hold anything, which reaches only their own sums.
    static TARUCA_DEVICE void add_items(Sums& sums, const PairChunk& weights, Bytes items, int count) {
        TARUCA_UNROLL()
        for (int octet = 0; octet < octets; ++octet) {
            // Octets overlap only between branches, and one of halves is too short to fill its own waits.
            if (octet % (input_block == halves_block ? 8 : 2) == 0 && 8 * octet >= count) break;
            add_chunk<type>(sums[octet], weights, [&](int place) {
                StagedItem item = staged_item(items, 8 * octets, 8 * octet + place);
                item.place = place;  // which shuffles alike, and is the same for every octet
                return item;
            });
        }
    }

    static TARUCA_DEVICE void run(const MatmulLaunch& the, int number) {
        const MatmulArguments& matmul = the.matmul;
        const ManyBlock block(the, number);
        if (block.tile.count == 0) return;
        const int pair = block.first_pair + warp();
        const bool has_pair = pair < the.pairs;
        const Bytes staged = shared() + warp() * pair_bytes;
        const auto items_of = [](int chunk) {
            return shared() + (ManyBlock::pairs * pair_bytes + (chunk & 1) * stage_bytes);
        };
        WeightFetcher<type> weights(the, block.tile.layer);
        weights.aim(pair);
        const InputFetcher<input_block, threads, octets / 4> inputs(matmul, block.tile, thread());
        const auto fetch_inputs = [&](int chunk) {
            inputs.fetch(chunk, [&](int place) { return staged_item(items_of(chunk), 8 * octets, place); });
        };
        if (block.first_chunk < block.end_chunk) {
            if (has_pair) weights.fetch(staged, block.first_chunk);
            fetch_inputs(block.first_chunk);
        }
        Sums totals{};
        TARUCA_UNROLL(1)
        for (int first = block.first_chunk; first < block.end_chunk; first += block.slice_chunks) {
            Sums sums{};
            TARUCA_UNROLL(1)
            for (int chunk = first; chunk < smaller(first + block.slice_chunks, block.end_chunk); ++chunk) {
                end_copy_batch();
                wait_for_copies(0);
                sync_block();
                const bool has_next = chunk + 1 < block.end_chunk;
                if (has_next) fetch_inputs(chunk + 1);
                if (!has_pair) continue;
                const PairChunk unpacked = read_chunk<type>(staged, matmul.matrix.codebook);
                sync_warp();
                if (has_next) weights.fetch(staged, chunk + 1);
                add_items(sums, unpacked, items_of(chunk), block.tile.count);
            }
            TARUCA_UNROLL()
            for (int octet = 0; octet < octets; ++octet) totals[octet] = plus(totals[octet], sums[octet]);
        }
        block.finish(the, totals);
    }
};

// Follows a matmul with `partials`. A block takes some pairs of one row.
struct SumSlicesKernel : MatmulKernel<workgroup_size> {
    static constexpr int pairs = 4 * threads / pair_outputs;

    static TARUCA_DEVICE void run(const MatmulLaunch& the, int block) {
        const int item = block % the.matmul.row_count;
        const int first_pair = block / the.matmul.row_count * pairs;
        finish_outputs<threads, 1>(the, {0, item, 1}, first_pair, pairs, [&](int /*place*/, int row) {
            return sum_of_slices([&](int slice) {
                return partial_sums(the, slice, item).as<Quad>()[(first_pair * pair_outputs + row) / 4];
            });
        });
    }
};

}  // namespace taruca::cuda
