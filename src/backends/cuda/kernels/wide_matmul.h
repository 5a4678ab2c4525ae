#pragma once

#include <utility>

#include "backends/cuda/kernels/many_matmul.h"

// K-quants times up to 128 items, with Hopper's wgmma. Scaling its sums group by group would stop it
// after every instruction. So each weight is multiplied by its sub-scale beforehand, and split into two
// signed bytes, which a whole block then sums apart. The integers are those of add_whole_block(), and so are
// the bits.
namespace taruca::cuda {

constexpr bool suits_warpgroups(TensorType type) {
    return type == TensorType::q4_k || type == TensorType::q5_k || type == TensorType::q6_k;
}

// In shared memory, 64 items' words are [2][items][128 bytes], in wgmma's swizzle. Their factors follow.
constexpr int round_items = 64;
constexpr int round_bytes = round_items * input_chunk_bytes;

struct WideItem {
    Bytes round;
    int place;

    TARUCA_DEVICE Bytes word_piece(int number) const {
        return round + ((number / 8 * round_items + place) * line_bytes + 16 * (number % 8 ^ place % 8));
    }
    TARUCA_DEVICE Bytes piece(int number) const {
        return staged_item(round, round_items, place).piece(number);
    }
};

// Its fields are the start and the step to the next eight items, in 16 bytes, and the kind of swizzle.
TARUCA_DEVICE uint64_t descriptor_of(Bytes round) {
    return (shared_address(round.raw) & 0x3FFFF) >> 4 | uint64_t{1} << 16 |
           uint64_t{8 * line_bytes / 16} << 32 | uint64_t{1} << 62;
}

template <TensorType type>
constexpr int digit_base = type == TensorType::q4_k ? 8 : 256;

// Four levels times a sub-scale, as digit_base * the first word's bytes + the second's.
template <TensorType type>
TARUCA_DEVICE Words2 digits_of(uint32_t codes, int sub_scale) {
    const auto factor = static_cast<uint32_t>(sub_scale);
    if constexpr (type == TensorType::q4_k) {
        return {{codes * (factor >> 3), codes * (factor & 7)}};  // at most 15 * 7
    } else {
        // Two products at a time, each with 0x8080 added, which makes both its digits positive.
        constexpr uint32_t zero = format_of(type).zero;
        const uint32_t bias = (0x8080 - zero * factor) * 0x10001;
        const uint32_t even = (codes & 0x00FF00FFU) * factor + bias;
        const uint32_t odd = (codes >> 8 & 0x00FF00FFU) * factor + bias;
        return {
            {permute_bytes(even, odd, 0x7351) ^ 0x80808080U, permute_bytes(even, odd, 0x6240) ^ 0x80808080U}};
    }
}

struct WideChunk {
    WideOperands digits;
    BlockFactors block;
};

// A piece of inputs has a word from each half of two groups. So of each two groups, lane t takes half t.
template <TensorType type>
TARUCA_DEVICE WideChunk read_wide_chunk(Bytes staged) {
    constexpr Format format = format_of(type);
    const Seat seat = own_seat();
    const int half = seat.quarter % 2;
    constexpr int high_bits = format.bits[high_codes_plane] / 32;
    WideChunk chunk{};
    TARUCA_UNROLL()
    for (int side = 0; side < 2; ++side) {
        const Strip strip = staged_strip<type>(staged + side * format.staged_bytes());
        read_block_factors<type>(chunk.block, strip, side);
        TARUCA_UNROLL()
        for (int two = 0; two < chunk_groups / 2; ++two) {
            const int group = 2 * two + seat.quarter / 2;
            const Words4 low = strip[codes_plane].as<Words4>()[group * strip_outputs + seat.output];
            const int sub_scale = read_sub_scale<type>(strip, group, seat.output, half);
            TARUCA_UNROLL()
            for (int word = 0; word < 4; ++word) {
                uint32_t codes = low[word] >> 4 * half & 0x0F0F0F0FU;
                if constexpr (high_bits > 0) {
                    const uint32_t high = read_cell<32 * high_bits>(strip[high_codes_plane], group,
                                                                    seat.output, word % high_bits) >>
                                          4 * half;
                    codes |=
                        high << (4 - word / high_bits * high_bits) & ((1U << high_bits) - 1) * 0x10101010U;
                }
                const Words2 digits = digits_of<type>(codes, sub_scale);
                chunk.digits[2 * two + word / 2][0][word % 2 * 2 + side] = digits[0];
                chunk.digits[2 * two + word / 2][1][word % 2 * 2 + side] = digits[1];
            }
        }
    }
    return chunk;
}

// As ManyKernel, for `rounds` times 64 items. The second warpgroup unpacks while the first multiplies, and
// from then on the two take turns at the tensor cores.
template <TensorType type, int rounds>
struct WideKernel : MatmulKernel<ManyBlock::threads> {
    static constexpr bool uses_wgmma = true;
    static constexpr int octets = 8 * rounds;
    static constexpr int pair_bytes = WeightFetcher<type>::staged_bytes;
    static constexpr int stage_bytes = rounds * round_bytes;
    using Sums = std::array<Quad, octets>;

    // Two stages of inputs, the weights, and the earlier slices' totals, for which there are no registers.
    static constexpr int weights_at = 2 * stage_bytes;
    static constexpr int totals_at = weights_at + ManyBlock::pairs * pair_bytes;
    static constexpr int shared_bytes = totals_at + threads * static_cast<int>(sizeof(Sums));

    // Places past the tile's end hold anything, which reaches only their own sums. `meanwhile` is work for
    // the time that the tensor cores take.
    template <class Work>
    static TARUCA_DEVICE void add_items(Sums& sums, WideChunk& weights, Bytes stage, int count,
                                        const Work& meanwhile) {
        TARUCA_UNROLL()
        for (int round = 0; round < rounds; ++round) {
            if (round > 0 && round_items * round >= count) break;
            const Bytes items = stage + round * round_bytes;
            std::array<WideSums, 2> by_digit;
            start_wide_multiplies(by_digit, weights.digits, descriptor_of(items));
            if (round == 0) meanwhile();
            wait_for_wide_multiplies(by_digit);
            TARUCA_UNROLL()
            for (int octet = 0; octet < 8; ++octet) {
                IntegerSums scaled;
                TARUCA_UNROLL()
                for (int index = 0; index < 4; ++index)
                    scaled[index] = by_digit[0][octet][index] * digit_base<type> + by_digit[1][octet][index];
                finish_block<type>(
                    sums[8 * round + octet], scaled, weights.block, [&](int place, int number) {
                        return WideItem{items, place}.piece(number) + 8 * octet * chunk_factor_bytes;
                    });
            }
        }
    }

    static TARUCA_DEVICE void run(const MatmulLaunch& the, int number) {
        const ManyBlock block(the, number);
        if (block.tile.count == 0) return;
        const Bytes staged = shared() + (weights_at + warp() * pair_bytes);
        const Pointer<Quad> totals = (shared() + totals_at).as<Quad>() + thread();
        const auto items_of = [](int chunk) { return shared() + (chunk & 1) * stage_bytes; };
        WeightFetcher<type> weights(the, block.tile.layer);
        weights.aim(block.first_pair + warp());
        const InputFetcher<256, threads, 2 * rounds> inputs(the.matmul, block.tile, thread());
        const auto fetch_inputs = [&](int chunk) {
            inputs.fetch(chunk, [&](int place) {
                const int round = (place - thread() / 8) / round_items;
                return WideItem{items_of(chunk) + round * round_bytes, place - round * round_items};
            });
        };
        if (block.first_chunk < block.end_chunk) {
            weights.fetch(staged, block.first_chunk);
            fetch_inputs(block.first_chunk);
        }
        const bool leads = warp() < 4;
        Sums sums{};
        TARUCA_UNROLL(1)
        for (int first = block.first_chunk; first < block.end_chunk; first += block.slice_chunks) {
            TARUCA_UNROLL()
            for (int octet = 0; octet < octets; ++octet)
                totals[octet * threads] = std::exchange(sums[octet], {});
            TARUCA_UNROLL(1)
            for (int chunk = first; chunk < smaller(first + block.slice_chunks, block.end_chunk); ++chunk) {
                const bool has_next = chunk + 1 < block.end_chunk;
                end_copy_batch();
                wait_for_copies(0);
                show_copies_to_warpgroups();
                sync_warp();
                if (!leads) sync_block_anywhere();
                WideChunk unpacked = read_wide_chunk<type>(staged);
                sync_warp();
                if (leads) sync_block_anywhere();
                add_items(sums, unpacked, items_of(chunk), block.tile.count, [&] {
                    if (!has_next) return;
                    weights.fetch(staged, chunk + 1);
                    fetch_inputs(chunk + 1);
                });
            }
            TARUCA_UNROLL()
            for (int octet = 0; octet < octets; ++octet)
                sums[octet] = plus(totals[octet * threads], sums[octet]);
        }
        block.finish(the, sums);
    }
};

}  // namespace taruca::cuda
