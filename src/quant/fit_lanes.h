#pragma once

#include <cstring>
#include <utility>

#include "base/half.h"
#include "quant/fit_search.h"

#if defined(__AVX512DQ__) && defined(TARUCA_WIDE_SEARCH)
#define TARUCA_SEARCH avx512
#define TARUCA_LANES 16
#elif defined(TARUCA_WIDE_SEARCH)
#define TARUCA_SEARCH avx2
#define TARUCA_LANES 8
#else
#define TARUCA_SEARCH plain
#define TARUCA_LANES 4
#endif

// The arithmetic of fit_search.cpp. Each lane of a vector works on a block of its own, so nothing is summed
// across lanes, and the width of the vectors cannot change a result.
namespace taruca::fitting::TARUCA_SEARCH {

constexpr int lanes = TARUCA_LANES;
using Lanes = float __attribute__((vector_size(4 * lanes)));
using Words = int32_t __attribute__((vector_size(4 * lanes)));

inline Words bits_of(Lanes value) {
    return reinterpret_cast<Words>(value);
}
inline Lanes from_bits(Words bits) {
    return reinterpret_cast<Lanes>(bits);
}
inline Words integers(Lanes value) {
    return __builtin_convertvector(value, Words);
}

inline Lanes load(const float* source) {
    Lanes value;
    std::memcpy(&value, source, sizeof value);
    return value;
}
inline void store(Lanes value, float* destination) {
    std::memcpy(destination, &value, sizeof value);
}

inline Lanes all(float value) {
    return value - Lanes{};
}
inline Lanes lesser(Lanes a, Lanes b) {
    return a < b ? a : b;
}
inline Lanes greater(Lanes a, Lanes b) {
    return a > b ? a : b;
}
inline Lanes magnitude(Lanes value) {
    return from_bits(bits_of(value) & INT32_MAX);
}
inline Lanes further(Lanes a, Lanes b) {
    return magnitude(a) > magnitude(b) ? a : b;
}

// Zero where the divisor is too small to mean anything.
inline Lanes ratio(Lanes dividend, Lanes divisor) {
    return magnitude(divisor) > 1e-30F ? dividend / divisor : Lanes{};
}

// Adding 1.5 * 2^23 leaves no bits for a fraction.
inline Lanes round_within(Lanes value, float lowest, float highest) {
    return lesser(greater(value, all(lowest)), all(highest)) + 0x1.8p23F - 0x1.8p23F;
}

inline Lanes power_of_two_below(Lanes value) {
    return from_bits(bits_of(value) & 0x7F800000);
}

// Likewise, to the 11 bits of a half.
inline Lanes as_half(Lanes value) {
    value = lesser(greater(value, all(-largest_half)), all(largest_half));
    const Lanes shift = greater(power_of_two_below(value), all(0x1p-14F)) * 0x1.8p13F;
    return value + shift - shift;
}

// Of a value that as_half() gave.
inline Words half_bits(Lanes value) {
    const Lanes size = magnitude(value);
    const Words subnormal = integers(lesser(size, all(1)) * 0x1p24F);
    return (bits_of(value) >> 16 & 0x8000) |
           (size < 0x1p-14F ? subnormal : (bits_of(size) >> 13) - (112 << 10));
}

// The entry for the level of the grid's table that is nearest to each value.
inline Lanes look_up(const Grid& grid, const std::array<float, 16>& entries, Lanes value) {
    Lanes entry = all(entries[0]);
#pragma GCC unroll 16
    for (int index = 1; index < 16; ++index)
        entry = value > grid.borders[index] ? all(entries[index]) : entry;
    return entry;
}

template <bool has_table>
[[gnu::always_inline]] inline Lanes nearest_level(const Grid& grid, Lanes value) {
    return has_table ? look_up(grid, grid.table, value) : round_within(value, grid.lowest, grid.highest);
}

template <int first, int... index>
Lanes interleave(Lanes a, Lanes b, std::integer_sequence<int, index...>) {
    return __builtin_shufflevector(a, b, (first + index / 2 + index % 2 * lanes)...);
}

// Gives each lane `lanes` values of its own source, from `first` on.
inline void load_turned(const float* const* sources, int first, Lanes* turned) {
    constexpr auto order = std::make_integer_sequence<int, lanes>();
    Lanes rows[lanes];
#pragma GCC unroll 16
    for (int lane = 0; lane < lanes; ++lane) rows[lane] = load(sources[lane] + first);
#pragma GCC unroll 4
    for (int round = 1; round < lanes; round *= 2) {
#pragma GCC unroll 8
        for (int row = 0; row < lanes / 2; ++row) {
            turned[2 * row] = interleave<0>(rows[row], rows[row + lanes / 2], order);
            turned[2 * row + 1] = interleave<lanes / 2>(rows[row], rows[row + lanes / 2], order);
        }
#pragma GCC unroll 16
        for (int row = 0; row < lanes; ++row) rows[row] = turned[row];
    }
}

// value = scale * level + offset, and what that costs. With the levels held, the error is a quadratic in
// the scale and the offset, which the weighted sums describe. A miss is value - (scale * level + offset).
struct Fit {
    Lanes scale{};
    Lanes offset{};
    Lanes error = all(3e38F);  // of miss^2
    Lanes miss{};
    Lanes miss_level{};
    Lanes level{};
    Lanes level_squared{};
    Lanes weight{};

    Lanes error_after(Lanes scale_step, Lanes offset_step) const {
        return error + scale_step * (scale_step * level_squared + 2 * (offset_step * level - miss_level)) +
               offset_step * (offset_step * weight - 2 * miss);
    }

    void move_by(Lanes scale_step, Lanes offset_step) {
        error = error_after(scale_step, offset_step);
        miss -= scale_step * level + offset_step * weight;
        miss_level -= scale_step * level_squared + offset_step * level;
        scale += scale_step;
        offset += offset_step;
    }

    // The best offset for another scale.
    Lanes offset_for(Lanes other_scale) const {
        return offset + (miss - (other_scale - scale) * level) / weight;
    }

    // Least squares, with the offset held, or else free up to `highest_offset`.
    void settle() { move_by(ratio(miss_level, level_squared), Lanes{}); }
    void settle(float highest_offset) {
        const Lanes spread = level_squared * weight - level * level;
        const Lanes step =
            spread > 1e-4F * level_squared * weight ? (miss_level * weight - miss * level) / spread : Lanes{};
        const Lanes offset_step = lesser(offset_for(scale + step), all(highest_offset)) - offset;
        move_by(ratio(miss_level - offset_step * level, level_squared), offset_step);
    }

    void keep_if_better(const Fit& other) {
        const auto better = other.error < error;
#pragma GCC unroll 8
        for (Lanes Fit::* part : {&Fit::scale, &Fit::offset, &Fit::error, &Fit::miss, &Fit::miss_level,
                                  &Fit::level, &Fit::level_squared, &Fit::weight}) {
            this->*part = better ? other.*part : this->*part;
        }
    }
};

// Values that share a scale.
struct Run {
    const Lanes* values;
    const Lanes* weights;
    int count;
    Lanes weight;  // their sum
};

// Gives each value its nearest level. All the time goes here.
template <bool has_table, bool has_offset>
[[gnu::always_inline]] inline Fit measure(const Run& run, const Grid& grid, Lanes scale, Lanes offset) {
    const Lanes inverse = ratio(all(1), scale);
    Fit fit{.scale = scale, .offset = offset, .error = {}, .weight = run.weight};
    for (int index = 0; index < run.count; ++index) {
        const Lanes value = has_offset ? run.values[index] - offset : run.values[index];
        const Lanes level = nearest_level<has_table>(grid, value * inverse);
        const Lanes miss = value - scale * level;
        const Lanes weighted_miss = run.weights[index] * miss;
        const Lanes weighted_level = run.weights[index] * level;
        fit.error += weighted_miss * miss;
        fit.miss_level += weighted_miss * level;
        fit.level_squared += weighted_level * level;
        if (has_offset) fit.miss += weighted_miss;
        if (has_offset) fit.level += weighted_level;
    }
    return fit;
}

}  // namespace taruca::fitting::TARUCA_SEARCH
