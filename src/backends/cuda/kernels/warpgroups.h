#pragma once

#include "backends/cuda/kernels/matmul_parts.h"

// A chunk of k-quants times 64 items, with Hopper's wgmma. Scaling its sums group by group would stop it
// after every instruction. So each weight is multiplied by its sub-scale beforehand, and split into two
// signed bytes, which a whole block then sums apart. The integers are those of add_whole_block(), and so are
// the bits.
namespace taruca::cuda {

constexpr bool suits_warpgroups(TensorType type) {
    return type == TensorType::q4_k || type == TensorType::q5_k || type == TensorType::q6_k;
}

// Items lie in shared memory as [octets][pieces][8 items][16 bytes], wgmma's layout without swizzling.
constexpr int core_matrix_bytes = 8 * 16;
constexpr int octet_bytes = 8 * input_chunk_bytes;
constexpr int word_pieces = chunk_word_bytes / 16;

TARUCA_DEVICE Bytes piece_in(Bytes items, int place, int piece) {
    return items + (place / 8 * octet_bytes + piece * core_matrix_bytes + place % 8 * 16);
}

// Of every item's first two pieces. Its fields count 16 bytes: the start, the step to the second piece, and
// that to the next octet.
TARUCA_DEVICE uint64_t descriptor_of(Bytes items) {
    return (shared_address(items.raw) & 0x3FFFF) >> 4 | uint64_t{core_matrix_bytes / 16} << 16 |
           uint64_t{octet_bytes / 16} << 32;
}

// As InputFetcher, in that layout.
class WideInputFetcher {
public:
    TARUCA_DEVICE WideInputFetcher(const MatmulArguments& the, Tile tile, int own)
        : place_(own / warp_size * 8 + own % 8),
          is_real_(place_ < tile.count),
          from_(inputs_of(the, tile, place_, is_real_) + 16 * (lane() / 8)) {}

    TARUCA_DEVICE void fetch(Bytes items, int chunk) const {
        if (!is_real_) return;
        const Bytes to = piece_in(items, place_, lane() / 8);
        const Bytes from = from_ + chunk * input_chunk_bytes;
        TARUCA_UNROLL()
        for (int piece = 0; piece <= word_pieces; piece += 4) {
            if (piece < word_pieces || lane() / 8 < factor_pieces(256))
                start_copy((to + piece * core_matrix_bytes).raw, (from + 16 * piece).raw, true);
        }
    }

private:
    int place_;
    bool is_real_;
    Bytes from_;
};

// A piece of inputs has a word from each half of two groups. So of each two groups, lane t takes half t.
struct WideChunk {
    template <class Item>
    using ByTwoGroups = std::array<std::array<Item, 2>, chunk_groups / 2>;  // and then by strip

    ByTwoGroups<Words4> codes;  // a byte each
    ByTwoGroups<int> sub_scales;
    BlockFactors block;
};

template <TensorType type>
TARUCA_DEVICE WideChunk read_wide_chunk(Bytes staged) {
    constexpr Format format = format_of(type);
    const Seat seat = own_seat();
    const int half = seat.quarter % 2;
    constexpr int high_bits = format.bits[high_codes_plane] / 32;
    WideChunk chunk{};
    TARUCA_UNROLL()
    for (int side = 0; side < 2; ++side) {
        const Strip strip = staged_strip<type>(staged + side * format.chunk_bytes());
        read_block_factors<type>(chunk.block, strip, side);
        TARUCA_UNROLL()
        for (int two = 0; two < chunk_groups / 2; ++two) {
            const int group = 2 * two + seat.quarter / 2;
            const Words4 low = strip[codes_plane].as<Words4>()[group * strip_outputs + seat.output];
            chunk.sub_scales[two][side] = read_sub_scale<type>(strip, group, seat.output, half);
            TARUCA_UNROLL()
            for (int word = 0; word < 4; ++word) {
                uint32_t& codes = chunk.codes[two][side][word];
                codes = low[word] >> 4 * half & 0x0F0F0F0FU;
                if constexpr (high_bits > 0) {
                    const uint32_t high = read_cell<32 * high_bits>(strip[high_codes_plane], group,
                                                                    seat.output, word % high_bits) >>
                                          4 * half;
                    codes |=
                        high << (4 - word / high_bits * high_bits) & ((1U << high_bits) - 1) * 0x10101010U;
                }
            }
        }
    }
    return chunk;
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

// Places past the tile's end hold anything, which reaches only their own sums.
template <TensorType type>
TARUCA_DEVICE void add_wide_chunk(std::array<Quad, 8>& sums, const WideChunk& weights, Bytes items) {
    const uint64_t first_pieces = descriptor_of(items);
    std::array<WideSums, 2> by_digit;
    TARUCA_UNROLL()
    for (int piece = 0; piece < word_pieces; piece += 2) {
        std::array<Words4, 2> digits;
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index) {
            const Words2 own = digits_of<type>(weights.codes[piece / 4][index % 2][piece % 4 + index / 2],
                                               weights.sub_scales[piece / 4][index % 2]);
            digits[0][index] = own[0];
            digits[1][index] = own[1];
        }
        const uint64_t inputs = first_pieces + piece * core_matrix_bytes / 16;
        if (piece == 0) {
            start_wide_multiplies<false>(by_digit, digits, inputs);
        } else {
            start_wide_multiplies<true>(by_digit, digits, inputs);
        }
    }
    wait_for_wide_multiplies(by_digit);
    TARUCA_UNROLL()
    for (int octet = 0; octet < 8; ++octet) {
        IntegerSums scaled;
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index)
            scaled[index] = by_digit[0][octet][index] * digit_base<type> + by_digit[1][octet][index];
        finish_block<type>(sums[octet], scaled, weights.block, [&](int place, int number) {
            return piece_in(items + octet * octet_bytes, place, word_pieces + number);
        });
    }
}

}  // namespace taruca::cuda
