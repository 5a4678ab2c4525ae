#pragma once

#include "backends/cuda/kernels/functions.h"

// Turns floats into a matmul's inputs. An item is a list of chunks, each of eight groups: their words, in the
// order in which lane t of four wants them, and then up to four pieces of 16 bytes with their factors.
//
//     InputArguments::block   Words                         Factors
//     256                     [4][t][2 groups][t, t + 4]    [t]{high, low} sums of 16 values; the scale
//     32, 64, 128             The same                      8 scales; 8 scaled sums
//     16                      The same                      16 scales
//     halves_block            [2][t][4 groups]              The scale
//     0, for float32          [4][t][2 groups][2t, 2t + 1]  None
namespace taruca::cuda {

constexpr int chunk_word_bytes = 256;

constexpr int used_word_bytes(int block) {
    return block == halves_block ? chunk_word_bytes / 2 : chunk_word_bytes;
}

constexpr int factor_pieces(int block) {
    if (block <= 0) return block < 0 ? 1 : 0;
    return block == 256 ? 3 : 4;
}

using LaneValues = std::array<Quad, 2>;

TARUCA_DEVICE Words2& words_in(Bytes chunk, int group, int quarter) {
    return chunk.as<Words2>()[group / 2 * 8 + 2 * quarter + group % 2];
}

// A warp rounds a chunk, and four lanes a group.
TARUCA_DEVICE void round_to_bytes(int block, const LaneValues& values, Bytes chunk) {
    std::array<uint32_t, 2> peaks{peak_of(values[0]), peak_of(values[1])};
    if (block == 16) {
        peaks = {over_lanes<Largest, 1, 4>(peaks[0]), over_lanes<Largest, 1, 4>(peaks[1])};
    } else {
        uint32_t peak = over_lanes<Largest, 1, 4>(larger(peaks[0], peaks[1]));
        TARUCA_UNROLL()
        for (int mask = 4; mask < warp_size; mask *= 2) {
            if (8 * mask < block) peak = larger(peak, shuffle(peak, mask));
        }
        peaks = {peak, peak};
    }

    // Adding this leaves the nearest integer in the low bits.
    constexpr float rounder = 0x1.8p23F;
    Words2 words{};
    std::array<float, 2> scales;
    std::array<int, 2> sums{};
    TARUCA_UNROLL()
    for (int half = 0; half < 2; ++half) {
        const auto peak = bits_as<float>(peaks[half]);
        const float inverse = peak > 1e-30F ? 127 / peak : 0;
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index) {
            const uint32_t byte = bits_as<uint32_t>(fmaf(values[half][index], inverse, rounder)) & 0xFF;
            words[half] |= byte << 8 * index;
            sums[half] += static_cast<int8_t>(byte);
        }
        scales[half] = peak * (1.0F / 127);
        sums[half] = over_lanes<Sum, 1, 4>(sums[half]);
    }
    const int group = lane() / 4;
    words_in(chunk, group, lane() % 4) = words;
    if (lane() % 4 != 0) return;
    const Floats factors = (chunk + chunk_word_bytes).as<float>();
    if (block == 16) {
        factors[2 * group] = scales[0];
        factors[2 * group + 1] = scales[1];
    } else if (block < 256) {
        factors[group] = scales[0];
        factors[8 + group] = static_cast<float>(sums[0] + sums[1]) * scales[0];
    } else {
        // A sum is 16 * high + low, which are signed bytes.
        const auto pairs = factors.as<uint16_t>() + (group / 2 * 4 + group % 2);
        pairs[0] = static_cast<uint16_t>((sums[0] >> 4 & 0xFF) | (sums[1] >> 4 & 0xFF) << 8);
        pairs[2] = static_cast<uint16_t>((sums[0] & 15) | (sums[1] & 15) << 8);
        if (group < 4) factors[8 + group] = scales[0];
    }
}

// A lane takes a group, and eight lanes a chunk. The warp's one scale keeps any float within a half's range.
TARUCA_DEVICE void put_floats(int block, const LaneValues& values, Bytes chunk, bool is_real) {
    constexpr float top = 127 * 256;  // so that whatever is exact in 8 bits is exact here too
    const auto peak = bits_as<float>(over_lanes<Largest>(larger(peak_of(values[0]), peak_of(values[1]))));
    const float inverse = peak > 1e-30F ? top / peak : 0;
    const int group = lane() % 8;
    if (!is_real) return;
    TARUCA_UNROLL()
    for (int quarter = 0; quarter < 4; ++quarter) {
        const float first = values[quarter / 2][quarter % 2 * 2];
        const float second = values[quarter / 2][quarter % 2 * 2 + 1];
        if (block == 0) {
            words_in(chunk, group, quarter) = {{bits_as<uint32_t>(first), bits_as<uint32_t>(second)}};
        } else {
            chunk.as<uint32_t>()[group / 4 * 16 + 4 * quarter + group % 4] =
                to_halves(first * inverse, second * inverse);
        }
    }
    if (block != 0 && group < 4) (chunk + chunk_word_bytes).as<float>()[group] = peak * (1 / top);
}

// A block of workgroup_size prepares an item's values from `first` to `end`, multiples of 256 or its width.
// `block` is the.block, which a matmul knows when it is compiled.
TARUCA_DEVICE void prepare_inputs(const InputArguments& the, int block, int item, int first, int end,
                                  Bytes chunks) {
    const Floats source = line_of(the.source, item, the.stride);
    const Moments moments = moments_of(the.norm, source);
    const auto quad_at = [&](int column) {
        return normalized_quad(the.norm, moments, source, column, the.width);
    };
    const int own = block > 0 ? lane() / 4 * 32 + lane() % 4 * 4 : 8 * lane();
    // Each turn's loads are on their way during the turn before.
    LaneValues values{};
    TARUCA_UNROLL(1)
    for (int start = first + 256 * warp(), previous = -1; previous < end; start += 256 * workgroup_warps) {
        LaneValues next{};
        if (start < end) next = {quad_at(start + own), quad_at(start + own + (block > 0 ? 16 : 4))};
        if (previous >= 0 && block > 0)
            round_to_bytes(block, values, chunks + previous / 256 * input_chunk_bytes);
        if (previous >= 0 && block <= 0) {
            const int chunk = (previous + own) / 64;
            put_floats(block, values, chunks + chunk * input_chunk_bytes, 64 * chunk < end);
        }
        values = next;
        previous = start;
    }
}

struct InputsKernel : KernelOf<InputArguments> {
    static TARUCA_DEVICE void run(const InputArguments& the, int block) {
        constexpr int block_values = 16 * workgroup_size;
        const int parts = parts_of(the.width, block_values);
        const int item = block / parts;
        const int first = block % parts * block_values;
        prepare_inputs(the, the.block, item, first, smaller(first + block_values, the.width),
                       line_of<std::byte>(the.words, item, input_bytes(the.groups)));
    }
};

}  // namespace taruca::cuda
