#pragma once

#include "backends/cpu/kernels/arithmetic.h"
#include "base/half.h"

// Kernels that take one pass over a row or a tile's sums.
namespace taruca::cpu::TARUCA_ISA {

inline void add_bias(float* sums, int rows, const float* bias) {
    for (int index = 0; index < rows * tile_columns; index += lanes) {
        store(sums + index, load<Floats>(sums + index) + load<Floats>(bias + index % tile_columns));
    }
}

inline void store_tile(const TileOutput& given) {
    const TileOutput tile = given;
    // Rows lie too far apart for the processor's prefetcher, and stores alone wait for them one by one.
    constexpr int rows_ahead = 8;
    for (int row = -rows_ahead; row < tile.rows; ++row) {
        if (const int later = row + rows_ahead; later < tile.rows) {
            for (int column = 0; column < tile.columns; column += cache_line_bytes / sizeof(float))
                __builtin_prefetch(tile.output + later * tile.output_stride + column, 1);
        }
        if (row < 0) continue;
        float* output = tile.output + row * tile.output_stride;
        for (int column = 0; column < tile.columns; column += lanes) {
            auto sums = load<Floats>(tile.sums + row * tile_columns + column);
            if (tile.accumulate) sums += load_some(output + column, tile.columns - column);
            store_some(output + column, tile.columns - column, sums);
        }
    }
}

// Folds a row with add_term(values, sums), in one order at any vector width. `filler` must add nothing.
template <class Term>
TARUCA_INLINE float sum_over(const float* values, int count, float filler, const Term& add_term) {
    SixteenSums sums;
    for (int first = 0; first < count; first += SixteenSums::values) {
        TARUCA_UNROLL for (int part = 0; part < SixteenSums::vectors; ++part) {
            const int index = first + part * lanes;
            sums.parts[part] = add_term(load_some(values + index, count - index, filler), sums.parts[part]);
        }
    }
    return sums.total();
}

inline float dot_product(const float* left, const float* right, int count) {
    SixteenSums sums;
    for (int first = 0; first < count; first += SixteenSums::values) {
        TARUCA_UNROLL for (int part = 0; part < SixteenSums::vectors; ++part) {
            const int index = first + part * lanes;
            sums.parts[part] = multiply_add(load_some(left + index, count - index),
                                            load_some(right + index, count - index), sums.parts[part]);
        }
    }
    return sums.total();
}

inline void normalize(const NormTerms& given, const float* values, float* output) {
    const NormTerms norm = given;
    const auto add = [](Floats value, Floats sum) { return sum + value; };
    const float mean = norm.centered ? sum_over(values, norm.size, 0, add) / norm.size : 0;
    const float squares = sum_over(values, norm.size, mean, [mean](Floats value, Floats sum) {
        return multiply_add(value - mean, value - mean, sum);
    });
    const float factor = 1 / __builtin_sqrtf(squares / norm.size + norm.epsilon);
    for (int first = 0; first < norm.size; first += lanes) {
        const int left = norm.size - first;
        Floats result = (load_some(values + first, left) - mean) * factor;
        if (norm.weights != nullptr) result *= load_some(norm.weights + first, left);
        if (norm.bias != nullptr) result += load_some(norm.bias + first, left);
        store_some(output + first, left, result);
    }
}

inline void scale(float* values, float factor, int count) {
    for (int first = 0; first < count; first += lanes) {
        store_some(values + first, count - first, load_some(values + first, count - first) * factor);
    }
}

// `cosines` and `sines` have an entry for each value, and the sine of a pair's first value is negated.
inline void rotate_adjacent(float* head, const float* cosines, const float* sines, int pairs) {
    for (int first = 0; first < 2 * pairs; first += lanes) {
        const int left = 2 * pairs - first;
        const Floats values = load_some(head + first, left);
        const Floats peers = swap_lanes<1>(values, LaneSequence());
        store_some(head + first, left,
                   values * load_some(cosines + first, left) + peers * load_some(sines + first, left));
    }
}

// `cosines` and `sines` have an entry for each pair.
inline void rotate_halves(float* head, const float* cosines, const float* sines, int pairs) {
    for (int first = 0; first < pairs; first += lanes) {
        const int left = pairs - first;
        const Floats x = load_some(head + first, left);
        const Floats y = load_some(head + pairs + first, left);
        const Floats cosine = load_some(cosines + first, left);
        const Floats sine = load_some(sines + first, left);
        store_some(head + first, left, x * cosine - y * sine);
        store_some(head + pairs + first, left, y * cosine + x * sine);
    }
}

// Writes whole vectors, so `halves` needs room for `count` rounded up to 16. NaN stays NaN.
inline void to_halves(const float* values, int count, uint16_t* halves) {
    for (int first = 0; first < count; first += lanes) {
        const Floats value = load_some(values + first, count - first);
        store_halves(halves + first,
                     smaller(broadcast(largest_half), larger(broadcast(-largest_half), value)));
    }
}

inline void add_scaled(const float* values, float factor, int count, float* sums) {
    for (int first = 0; first < count; first += lanes) {
        const int left = count - first;
        store_some(
            sums + first, left,
            multiply_add(load_some(values + first, left), broadcast(factor), load_some(sums + first, left)));
    }
}

// Replaces each value with exp(value - the largest).
TARUCA_INLINE SoftmaxTotals exponentiate(float* values, int count) {
    Floats largest_lanes = broadcast(-infinity);
    for (int first = 0; first < count; first += lanes) {
        largest_lanes = larger(load_some(values + first, count - first, -infinity), largest_lanes);
    }
    const float largest = largest_lane(largest_lanes);
    SixteenSums sums;
    for (int first = 0; first < count; first += SixteenSums::values) {
        TARUCA_UNROLL for (int part = 0; part < SixteenSums::vectors; ++part) {
            const int index = first + part * lanes;
            const Floats weights = exponential(load_some(values + index, count - index, -infinity) - largest);
            store_some(values + index, count - index, weights);
            sums.parts[part] += weights;
        }
    }
    return {largest, sums.total()};
}

inline void softmax(float* values, int count) {
    const float sum = exponentiate(values, count).sum;
    for (int first = 0; first < count; first += lanes) {
        store_some(values + first, count - first, load_some(values + first, count - first) / sum);
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
