#pragma once

#include "backends/cuda/kernels/inputs.h"
#include "backends/cuda/kernels/weights.h"

// The one expression for a chunk of a matmul's sum, which every kernel uses: eight groups of a pair of
// strips, times eight items.
namespace taruca::cuda {

// What a lane needs at the end of a block of 256, by strip.
struct BlockFactors {
    Words4 sub_offsets;  // [group 2t and the next][strip][half], as halves
    std::array<float, 2> scales;
    std::array<float, 2> offsets;
};

// A lane's share of a chunk of weights. The compiler drops the members that a type does not use.
struct PairChunk {
    template <class Item>
    using ByGroup = std::array<std::array<Item, 2>, chunk_groups>;  // and then by strip

    std::array<Words4, chunk_groups> words;  // halves fill the first four
    ByGroup<WeightFactors> factors;          // of blocks of 16 to 128
    // Of a block of 256:
    ByGroup<std::array<int, 2>> sub_scales;  // for each half of the group
    BlockFactors block;
};

template <TensorType type>
TARUCA_DEVICE void read_block_factors(BlockFactors& block, const Strip& strip, int side) {
    constexpr Format format = format_of(type);
    const Seat seat = own_seat();
    const uint32_t scales = read_cell<format.bits[scales_plane]>(strip[scales_plane], 0, seat.output);
    block.scales[side] = from_half(scales) * format.unit;
    block.offsets[side] = from_half(scales >> 16);
    if constexpr (format.has_offset) {
        TARUCA_UNROLL()
        for (int own = 0; own < 2; ++own) {
            const auto of_half = [&](int half) {
                return static_cast<float>(
                    read_sub_field<type>(strip, 2 * seat.quarter + own, seat.output, half, 1));
            };
            block.sub_offsets[2 * own + side] = to_halves(of_half(0), of_half(1));
        }
    }
}

template <TensorType type>
TARUCA_DEVICE void read_whole_block(PairChunk& chunk, const Strip& strip, int side) {
    constexpr Format format = format_of(type);
    read_block_factors<type>(chunk.block, strip, side);
    if constexpr (format.bits[sub_scales_plane] > 0) {
        TARUCA_UNROLL()
        for (int half = 0; half < 2 * chunk_groups; ++half)
            chunk.sub_scales[half / 2][side][half % 2] =
                read_sub_scale<type>(strip, half / 2, own_seat().output, half % 2);
    }
}

// `staged` is two strips in shared memory.
template <TensorType type>
TARUCA_DEVICE PairChunk read_chunk(Bytes staged, Address codebook) {
    constexpr Format format = format_of(type);
    const Seat seat = own_seat();
    PairChunk chunk{};
    TARUCA_UNROLL()
    for (int side = 0; side < 2; ++side) {
        const Strip strip = staged_strip<type>(staged + side * format.staged_bytes());
        if constexpr (format.input_block == 256) read_whole_block<type>(chunk, strip, side);
        TARUCA_UNROLL()
        for (int group = 0; group < chunk_groups; ++group) {
            if constexpr (format.input_block < 0) {
                chunk.words[group / 2][side + group % 2 * 2] =
                    read_cell<128>(strip[codes_plane], group, seat.output, seat.quarter);
            } else {
                Words2 words;
                if constexpr (format.quantized) words = read_levels<type>(strip, codebook, group, seat);
                if constexpr (!format.quantized) words = read_floats<type>(strip, group, seat);
                chunk.words[group][side] = words[0];
                chunk.words[group][side + 2] = words[1];
            }
            if constexpr (format.quantized && format.input_block < 256)
                chunk.factors[group][side] = read_factors<type>(strip, group, seat.output);
        }
    }
    return chunk;
}

// An item's chunk in shared memory. Its pieces of 16 bytes are shuffled by its place in the tile, which puts
// those that are read together in different banks.
struct StagedItem : InputChunk {
    int place;

    TARUCA_DEVICE Bytes word_piece(int number) const { return words + 16 * (number ^ (place & 1) * 4); }
    TARUCA_DEVICE Bytes piece(int number) const {
        return factors + 16 * (number ^ ((place & 2) | (place >> 2 & 1)));
    }
};

// Room for a chunk of so many items, of which `place` is one.
TARUCA_DEVICE StagedItem staged_item(Bytes items, int count, int place) {
    return {
        {items + place * chunk_word_bytes, items + (count * chunk_word_bytes + place * chunk_factor_bytes)},
        place};
}

// What a lane reads of eight items: the words of item g, and the factors of items 2t and 2t + 1.
struct Octet {
    StagedItem words;
    std::array<StagedItem, 2> factors;

    // Those of groups 2 * index and the next, or for halves of the four from 4 * index.
    TARUCA_DEVICE Words4 words_at(int index) const {
        return words.word_piece(4 * index + lane() % 4).as<Words4>()[0];
    }
};

// `item_at` gives a place's StagedItem.
template <class Items>
TARUCA_DEVICE Octet octet_of(const Items& item_at) {
    const Seat seat = own_seat();
    return {item_at(seat.output), {item_at(2 * seat.quarter), item_at(2 * seat.quarter + 1)}};
}

// The integer sums of a group, or of each of its halves, on top of `start`.
template <bool in_halves>
TARUCA_DEVICE std::array<IntegerSums, 2> dots_of(const Words4& weights, const Words4& words, int group,
                                                 int start) {
    const Words2 inputs{{words[group % 2 * 2], words[group % 2 * 2 + 1]}};
    std::array<IntegerSums, 2> dots;
    dots[0] = dots[1] = {start, start, start, start};
    if constexpr (in_halves) {
        multiply_bytes(dots[0], Words2{{weights[0], weights[1]}}, inputs[0]);
        multiply_bytes(dots[1], Words2{{weights[2], weights[3]}}, inputs[1]);
    } else {
        multiply_bytes(dots[0], weights, inputs);
    }
    return dots;
}

// `scaled` are a block's sums with their sub-scales. Its offsets are a small matmul with the inputs' sums.
// `piece_at(place, number)` gives a piece of the factors of one of the eight items.
template <TensorType type, class Pieces>
TARUCA_DEVICE void finish_block(Quad& sums, const IntegerSums& scaled, const BlockFactors& weights,
                                const Pieces& piece_at) {
    constexpr bool has_offset = format_of(type).has_offset;
    const Seat seat = own_seat();
    Quad shifted{};  // whole numbers under 2^21, and so exact
    if constexpr (has_offset) {
        multiply_halves(shifted, weights.sub_offsets,
                        piece_at(seat.output, seat.quarter / 2).template as<Words2>()[lane() % 2]);
    }
    TARUCA_UNROLL()
    for (int index = 0; index < 4; ++index) {
        float sum = static_cast<float>(scaled[index]) * weights.scales[index / 2];
        if (has_offset) sum = fmaf(shifted[index], weights.offsets[index / 2], sum);
        const float scale = piece_at(2 * seat.quarter + index % 2, 2).template as<float>()[0];
        sums[index] = fmaf(sum, scale, sums[index]);
    }
}

// All stays in integers until the block's end.
template <TensorType type, class Items>
TARUCA_DEVICE void add_whole_block(Quad& sums, const PairChunk& weights, const Items& item_at) {
    const Octet items = octet_of(item_at);
    constexpr Format format = format_of(type);
    IntegerSums scaled{};
    Words4 words{};
    TARUCA_UNROLL()
    for (int group = 0; group < chunk_groups; ++group) {
        if (group % 2 == 0) words = items.words_at(group / 2);
        const auto dots = dots_of<format.in_halves>(weights.words[group], words, group, 0);
        TARUCA_UNROLL()
        for (int index = 0; index < (format.in_halves ? 8 : 4); ++index) {
            const int sub_scale = weights.sub_scales[group][index % 4 / 2][index / 4];
            scaled[index % 4] +=
                dots[index / 4][index % 4] * (format.bits[sub_scales_plane] > 0 ? sub_scale : 1);
        }
    }
    finish_block<type>(sums, scaled, weights.block,
                       [&](int place, int number) { return item_at(place).piece(number); });
}

// The same integers for one item, with half the instructions. Each group takes the place of one of the eight
// items, so a lane has only two groups' sums to scale.
template <TensorType type>
TARUCA_DEVICE void add_whole_block_of_one(Quad& sums, Bytes staged, Address codebook, InputChunk item) {
    constexpr Format format = format_of(type);
    const Seat seat = own_seat();
    const PairChunk weights = read_chunk<type>(staged, codebook);
    const Words2 own = words_in(item.words, seat.output, seat.quarter);
    std::array<IntegerSums, 2> dots{};
    TARUCA_UNROLL()
    for (int group = 0; group < chunk_groups; ++group) {
        const Words4& a = weights.words[group];
        const Words2 b = group == seat.output ? own : Words2{};
        if constexpr (format.in_halves) {
            multiply_bytes(dots[0], Words2{{a[0], a[1]}}, b[0]);
            multiply_bytes(dots[1], Words2{{a[2], a[3]}}, b[1]);
        } else {
            multiply_bytes(dots[group % 2], a, b);  // two chains, which wait less than one
        }
    }
    IntegerSums scaled{};
    TARUCA_UNROLL()
    for (int side = 0; side < 2; ++side) {
        const Strip strip = staged_strip<type>(staged + side * format.staged_bytes());
        int sum = 0;
        TARUCA_UNROLL()
        for (int index = 0; index < (format.in_halves ? 4 : 2); ++index) {
            int dot = dots[format.in_halves ? index / 2 : index][2 * side + index % 2];
            if constexpr (format.bits[sub_scales_plane] > 0)
                dot *= read_sub_scale<type>(strip, 2 * seat.quarter + index % 2, seat.output, index / 2);
            sum += dot;
        }
        scaled[2 * side] = over_lanes<Sum, 1, 4>(sum);
    }
    finish_block<type>(sums, scaled, weights.block,
                       [&](int /*place*/, int number) { return StagedItem{item, 0}.piece(number); });
}

template <TensorType type>
TARUCA_DEVICE void add_small_blocks(Quad& sums, const PairChunk& weights, const Octet& items) {
    constexpr Format format = format_of(type);
    constexpr int halves = format.in_halves ? 2 : 1;
    static_assert(format.in_halves == (format.input_block == 16) && !(format.in_halves && format.has_offset));
    // Integer sums that start from these bits read as the float `base` + the sum. A scale has at most 19
    // bits, so base * scale is exact, and one fma both converts and scales.
    constexpr int base_bits = 0x4B400000;
    constexpr float base = 0x1.8p23F;
    Words4 words{};
    std::array<Quad, 2> scales{};  // by item
    std::array<Quad, 2> input_sums{};
    TARUCA_UNROLL()
    for (int group = 0; group < chunk_groups; ++group) {
        if (group % 2 == 0) words = items.words_at(group / 2);
        TARUCA_UNROLL()
        for (int item = 0; item < 2; ++item) {
            if (group * halves % 4 != 0) continue;
            scales[item] = items.factors[item].piece(group * halves / 4).as<Quad>()[0];
            if (format.has_offset) input_sums[item] = items.factors[item].piece(2 + group / 4).as<Quad>()[0];
        }
        const auto dots = dots_of<format.in_halves>(weights.words[group], words, group, base_bits);
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index) {
            const WeightFactors& weight = weights.factors[group][index / 2];
            TARUCA_UNROLL()
            for (int half = 0; half < halves; ++half) {
                const float scale = weight.scales[half];
                sums[index] = fmaf(fmaf(bits_as<float>(dots[half][index]), scale, -base * scale),
                                   scales[index % 2][(group * halves + half) % 4], sums[index]);
            }
            if (format.has_offset)
                sums[index] = fmaf(weight.offsets[0], input_sums[index % 2][group % 4], sums[index]);
        }
    }
}

TARUCA_DEVICE void add_halves(Quad& sums, const PairChunk& weights, const Octet& items) {
    Quad dots{};
    TARUCA_UNROLL()
    for (int step = 0; step < chunk_groups / 2; step += 2) {
        const Words4 words = items.words_at(step / 2);
        multiply_halves(dots, weights.words[step], {{words[0], words[1]}});
        multiply_halves(dots, weights.words[step + 1], {{words[2], words[3]}});
    }
    TARUCA_UNROLL()
    for (int index = 0; index < 4; ++index)
        sums[index] = fmaf(dots[index], items.factors[index % 2].piece(0).as<float>()[0], sums[index]);
}

TARUCA_DEVICE void add_floats(Quad& sums, const PairChunk& weights, const Octet& items) {
    TARUCA_UNROLL()
    for (int group = 0; group < chunk_groups; group += 2) {
        const Words4 words = items.words_at(group / 2);
        multiply_floats(sums, weights.words[group], {{words[0], words[1]}});
        multiply_floats(sums, weights.words[group + 1], {{words[2], words[3]}});
    }
}

template <TensorType type, class Items>
TARUCA_DEVICE void add_chunk(Quad& sums, const PairChunk& weights, const Items& item_at) {
    constexpr int block = format_of(type).input_block;
    if constexpr (block == 256) {
        add_whole_block<type>(sums, weights, item_at);
    } else if constexpr (block > 0) {
        add_small_blocks<type>(sums, weights, octet_of(item_at));
    } else if constexpr (block < 0) {
        add_halves(sums, weights, octet_of(item_at));
    } else {
        add_floats(sums, weights, octet_of(item_at));
    }
}

}  // namespace taruca::cuda
