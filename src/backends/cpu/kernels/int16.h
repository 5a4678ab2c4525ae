#pragma once

#include "backends/cpu/kernels/rows.h"

// Rounding to 16-bit integers, and their matmul. Sums are exact, so their order does not matter.
namespace taruca::cpu::TARUCA_ISA {

// Two lists of levels that are no longer than this, as vectors, have a dot product that fits 32 bits.
// Rounding may add half a level in each of max_head_size directions.
constexpr float max_int16_length = 46'320;

// What rounding must leave exact, at the cost of half a bit on average.
enum class Exact {
    nothing,
    halves,  // most 16-bit floats: the scale is a power of two
    bytes,   // all that rounding to 8 bits would: the scale is that one's, over a power of two
};

// Returns the scale, which is NaN if a value is not finite.
template <Exact exact>
float round_to_int16(const float* values, int count, int max_level, int16_t* levels) {
    auto magnitudes = as<SignedWords>(broadcast(1e-30F));
    for (int first = 0; first < count; first += lanes) {
        magnitudes =
            larger(magnitudes, as<SignedWords>(load_some(values + first, count - first)) & INT32_MAX);
    }
    const auto largest = as<float>(largest_lane(magnitudes));
    const float inverse = 1 / largest;
    const float squares = sum_over(values, count, 0, [inverse](Floats value, Floats sum) {
        return multiply_add(value * inverse, value * inverse, sum);
    });
    const float least = largest * larger(1.0F / max_level, __builtin_sqrtf(squares) / max_int16_length);
    const float unit = exact == Exact::bytes ? largest / largest_input : 1;
    const float scale = exact == Exact::nothing
                            ? least + 0 * least
                            : 2 * as<float>(as<uint32_t>(least / unit) & 0x7F800000) * unit + 0 * least;
    const Floats factor = broadcast(1 / scale);
    for (int first = 0; first < int16_padded(count); first += lanes) {
        const Floats shifted =
            multiply_add(load_some(values + first, count - first), factor, broadcast(rounding_constant));
        store_low_shorts(levels + first, as<Words>(shifted));
    }
    return scale;
}

constexpr int max_int16_rows = 6;
constexpr int max_int16_vectors = vector_registers / 8;

// Sums for `rows` rows and `vectors` vectors of columns, which stay in registers.
template <int rows, int vectors>
struct Int16Sums {
    Words sums[rows][vectors] = {};

    // Takes `count` levels of each row from `first` on. A vector of `right` has two levels of each column,
    // and the next two are `step_bytes` later. The prefetcher advances once for each int16_multiple levels.
    template <int step_bytes>
    TARUCA_INLINE void add(const auto* left, int first, int count, const std::byte* const (&right)[vectors],
                           auto& prefetcher) {
        const int16_t* levels = left->levels + first;
        _Pragma("GCC unroll 1") for (int64_t done = 0; done < count; done += int16_multiple) {
            prefetcher.advance();
            TARUCA_UNROLL for (int step = 0; step < int16_multiple / 2; ++step) {
                Words columns[vectors];
                TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
                    columns[vector] =
                        load<Words>(right[vector] + done * (step_bytes / 2) + step * step_bytes);
                    if (rows > 1) pin(columns[vector]);
                }
                TARUCA_UNROLL for (int row = 0; row < rows; ++row) {
                    const auto* own = reinterpret_cast<const std::byte*>(levels + done) + row * sizeof *left;
                    const Words pair = broadcast_word(load<uint32_t>(own + 4 * step));
                    TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
                        sums[row][vector] = add_dot_halves(sums[row][vector], columns[vector], pair);
                        pin(sums[row][vector]);
                    }
                }
            }
        }
    }

    // Calls action(row, vector, sums), with the sums as floats.
    TARUCA_INLINE void finish(const auto& action) {
        TARUCA_UNROLL for (int row = 0; row < rows; ++row) {
            TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
                pin(sums[row][vector]);
                action(row, vector, to_floats(sums[row][vector]));
            }
        }
    }
};

}  // namespace taruca::cpu::TARUCA_ISA
