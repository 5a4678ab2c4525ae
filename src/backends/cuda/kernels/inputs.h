#pragma once

#include "backends/cuda/kernels/functions.h"

// Turns floats into a matmul's inputs. A chunk is eight groups: their words, in the
// order in which lane t of four wants them, and up to four pieces of 16 bytes with their factors.
//
//     InputArguments::block   Words                         Factors
//     256                     [4][t][2 groups][t, t + 4]    16 sums of 16 values, as halves; the scale
//     32, 64, 128             The same                      8 scales; 8 scaled sums
//     16                      The same                      16 scales
//     halves_block            [2][t][4 groups]              The scale
//     0, for float32          [4][t][2 groups][2t, 2t + 1]  None
namespace taruca::cuda {

constexpr int chunk_word_bytes = 256;
constexpr int chunk_factor_bytes = input_chunk_bytes - chunk_word_bytes;

struct InputChunk {
    Bytes words;
    Bytes factors;
};

// An item has all its chunks' words first.
TARUCA_DEVICE InputChunk chunk_in(Bytes item, int groups, int chunk) {
    return {item + chunk * chunk_word_bytes,
            item + (parts_of(groups, chunk_groups) * chunk_word_bytes + chunk * chunk_factor_bytes)};
}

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
TARUCA_DEVICE void round_to_bytes(int block, const LaneValues& values, InputChunk chunk, bool is_real) {
    std::array<uint32_t, 2> peaks{peak_of(values[0]), peak_of(values[1])};
    if (block == 256) {
        peaks[0] = peaks[1] = largest_in_warp(larger(peaks[0], peaks[1]));
    } else if (block == 16) {
        peaks = {over_lanes<Largest, 1, 4>(peaks[0]), over_lanes<Largest, 1, 4>(peaks[1])};
    } else {
        uint32_t peak = over_lanes<Largest, 1, 4>(larger(peaks[0], peaks[1]));
        TARUCA_UNROLL()
        for (int mask = 4; mask < warp_size / 2; mask *= 2) {
            if (8 * mask < block) peak = larger(peak, shuffle(peak, mask));
        }
        peaks = {peak, peak};
    }

    // Adding this leaves the nearest integer in the low bits.
    constexpr float rounder = 0x1.8p23F;
    Words2 words;
    std::array<float, 2> scales;
    TARUCA_UNROLL()
    for (int half = 0; half < 2; ++half) {
        const auto peak = bits_as<float>(peaks[half]);
        const float inverse = peak > 1e-30F ? 127 * reciprocal(peak) : 0;
        const auto level = [&](int index) {
            return bits_as<uint32_t>(fmaf(values[half][index], inverse, rounder));
        };
        words[half] = permute_bytes(permute_bytes(level(0), level(1), 0x40),
                                    permute_bytes(level(2), level(3), 0x40), 0x5410);
        scales[half] = peak * (1.0F / 127);
    }
    // The two halves' sums travel in one word.
    const int both = over_lanes<Sum, 1, 4>(sum_of_bytes(words[0]) + sum_of_bytes(words[1]) * 0x10000);
    const std::array<int, 2> sums{static_cast<int16_t>(both), (both + 0x8000) >> 16};
    const int group = lane() / 4;
    const Floats factors = chunk.factors.as<float>();
    if (!is_real) return;
    words_in(chunk.words, group, lane() % 4) = words;
    if (block == 16) {
        if (lane() % 4 < 2) factors[2 * group + lane() % 2] = lane() % 2 == 0 ? scales[0] : scales[1];
    } else {
        // Sums of 16 are under 2^11, and so exact as halves.
        const float first =
            block < 256 ? scales[0]
                        : bits_as<float>(to_halves(static_cast<float>(sums[0]), static_cast<float>(sums[1])));
        const float second = block < 256 ? static_cast<float>(sums[0] + sums[1]) * scales[0] : scales[0];
        if (lane() % 4 < 2) factors[lane() % 2 * 8 + group] = lane() % 2 == 0 ? first : second;
    }
}

// A lane takes a group, and eight lanes a chunk. The warp's one scale keeps any float within a half's range.
TARUCA_DEVICE void put_floats(int block, const LaneValues& values, InputChunk chunk, bool is_real) {
    constexpr float top = 127 * 256;  // so that whatever is exact in 8 bits is exact here too
    const auto peak = bits_as<float>(largest_in_warp(larger(peak_of(values[0]), peak_of(values[1]))));
    const float inverse = peak > 1e-30F ? top * reciprocal(peak) : 0;
    const int group = lane() % 8;
    if (!is_real) return;
    TARUCA_UNROLL()
    for (int quarter = 0; quarter < 4; ++quarter) {
        const float first = values[quarter / 2][quarter % 2 * 2];
        const float second = values[quarter / 2][quarter % 2 * 2 + 1];
        if (block == 0) {
            words_in(chunk.words, group, quarter) = {{bits_as<uint32_t>(first), bits_as<uint32_t>(second)}};
        } else {
            chunk.words.as<uint32_t>()[group / 4 * 16 + 4 * quarter + group % 4] =
                to_halves(first * inverse, second * inverse);
        }
    }
    if (block != 0 && group < 4) chunk.factors.as<float>()[group] = peak * (1 / top);
}

// A block prepares an item, a span at a time, of which each warp has two turns of 256 values. When decoding,
// a matmul waits for this, so it has few branches, and loads early. With `in_quads`, the item must be whole,
// aligned quads. `block` is the.block, which a matmul knows when it is compiled.
template <bool in_quads>
class InputPreparer {
public:
    static constexpr int threads = 256;
    static constexpr int span = 2 * 8 * threads;

    // It reads only weights.
    TARUCA_DEVICE InputPreparer(const InputArguments& the, int block, int first)
        : the_(the), block_(block), first_(first), weights_(load_vector(the.norm.weights, first, 1)) {}

    // Up to `end`, a multiple of 256 or the item's width.
    template <int spans_in_flight>
    TARUCA_DEVICE void run(int item, int end, Bytes chunks) const {
        const Floats source = line_of(the_.source, item, the_.stride);
        if (the_.norm.size > 0) return normalize(source, end, chunks);
        TARUCA_UNROLL(1)
        for (int start = first_; start < end; start += spans_in_flight * span) {
            std::array<Span, spans_in_flight> values;
            TARUCA_UNROLL()
            for (int index = 0; index < spans_in_flight; ++index)
                values[index] = load(source, start + index * span);
            TARUCA_UNROLL()
            for (int index = 0; index < spans_in_flight && start + index * span < end; ++index)
                put(values[index], start + index * span, end, chunks);
        }
    }

private:
    using Span = std::array<Quad, 4>;

    // Of a lane's quad in the span from `start`.
    TARUCA_DEVICE int column_of(int start, int quad) const {
        const int own =
            block_ > 0 ? lane() / 4 * 32 + lane() % 4 * 4 + quad % 2 * 16 : 8 * lane() + quad % 2 * 4;
        return start + quad / 2 * span / 2 + 256 * warp() + own;
    }

    TARUCA_DEVICE bool is_real(int start, int index) const {
        return column_of(start, index / 4) + (in_quads ? 0 : index % 4) < the_.width;
    }

    TARUCA_DEVICE Span load(Floats source, int start) const {
        Span values{};
        TARUCA_UNROLL()
        for (int index = 0; index < 16; index += in_quads ? 4 : 1) {
            if (!is_real(start, index)) continue;
            const Floats own = source + column_of(start, index / 4);
            if constexpr (in_quads) values[index / 4] = own.as<Quad>()[0];
            if constexpr (!in_quads) values[index / 4][index % 4] = own[index % 4];
        }
        return values;
    }

    TARUCA_DEVICE Span load_vector(Address vector, int start, float otherwise) const {
        Span values;
        TARUCA_UNROLL()
        for (int index = 0; index < 16; ++index) values[index / 4][index % 4] = otherwise;
        TARUCA_UNROLL()
        for (int index = 0; index < 16; index += in_quads ? 4 : 1) {
            if (vector == 0 || !is_real(start, index)) continue;
            const int column = column_of(start, index / 4);
            if constexpr (in_quads) values[index / 4] = table_entry<Quad>(vector, column / 4);
            if constexpr (!in_quads)
                values[index / 4][index % 4] = table_entry<float>(vector, column + index % 4);
        }
        return values;
    }

    TARUCA_DEVICE void put(const Span& values, int start, int end, Bytes chunks) const {
        TARUCA_UNROLL()
        for (int quad = 0; quad < 4; quad += 2) {
            const int chunk_values = block_ > 0 ? 256 : 64;
            const int chunk = column_of(start, quad) >> (block_ > 0 ? 8 : 6);
            const InputChunk place = chunk_in(chunks, the_.groups, chunk);
            if (block_ > 0)
                round_to_bytes(block_, {values[quad], values[quad + 1]}, place, chunk * chunk_values < end);
            if (block_ <= 0)
                put_floats(block_, {values[quad], values[quad + 1]}, place, chunk * chunk_values < end);
        }
    }

    // Of the whole item's values less `mean`, or of their squares.
    template <bool squares>
    TARUCA_DEVICE float sum_of(Floats source, const Span& firsts, float mean) const {
        TARUCA_SHARED std::array<float, threads / warp_size> of_warps;
        Quad sums{};
        TARUCA_UNROLL(1)
        for (int start = 0; start < the_.width; start += span) {
            const Span values = start == first_ ? firsts : load(source, start);
            TARUCA_UNROLL()
            for (int index = 0; index < 16; ++index) {
                const float value = is_real(start, index) ? values[index / 4][index % 4] - mean : 0;
                sums[index % 4] = fmaf(value, squares ? value : 1, sums[index % 4]);
            }
        }
        const float own = over_lanes<Sum>((sums[0] + sums[1]) + (sums[2] + sums[3]));
        if (lane() == 0) of_warps[warp()] = own;
        sync_block();
        float sum = 0;
        TARUCA_UNROLL()
        for (const float other : of_warps) sum += other;
        return sum;
    }

    TARUCA_DEVICE void normalize(Floats source, int end, Bytes chunks) const {
        const NormArguments& norm = the_.norm;
        Span values = load(source, first_);
        Span weights = weights_;
        const float mean = norm.centered != 0 ? mean_for(norm, sum_of<false>(source, values, 0)) : 0;
        const float scale = scale_for(norm, sum_of<true>(source, values, mean));
        TARUCA_UNROLL(1)
        for (int start = first_;;) {
            const Span bias = load_vector(norm.bias, start, 0);
            TARUCA_UNROLL()
            for (int index = 0; index < 16; ++index) {
                float& value = values[index / 4][index % 4];
                value =
                    fmaf((value - mean) * scale, weights[index / 4][index % 4], bias[index / 4][index % 4]);
                if (!is_real(start, index)) value = 0;
            }
            put(values, start, end, chunks);
            start += span;
            if (start >= end) return;
            values = load(source, start);
            weights = load_vector(norm.weights, start, 1);
        }
    }

    const InputArguments& the_;
    int block_;
    int first_;
    Span weights_;
};

// A block takes a span.
template <bool in_quads>
struct InputsKernel : KernelOf<InputArguments, InputPreparer<in_quads>::threads> {
    static constexpr int span = InputPreparer<in_quads>::span;
    static constexpr int min_blocks = in_quads ? 4 : 2;
    static constexpr bool starts_early = true;

    static TARUCA_DEVICE void run(const InputArguments& the, int block) {
        const int parts = parts_of(the.width, span);
        const int item = block / parts;
        const int first = block % parts * span;
        const InputPreparer<in_quads> preparer(the, the.block, first);
        await_earlier_kernel();
        admit_next_kernel();
        preparer.template run<1>(item, smaller(first + span, the.width),
                                 line_of<std::byte>(the.words, item, input_bytes(the.groups)));
    }
};

}  // namespace taruca::cuda
