#pragma once

#include <array>
#include <cstdint>

// The arithmetic of fit_blocks.cpp. Each lane of a vector works on a block of its own, so nothing is summed
// across lanes, and the width of the vectors cannot change a result.
namespace taruca::fitting {

#ifdef __x86_64__
constexpr int lanes = 8;
#else
constexpr int lanes = 4;
#endif
using Lanes = float __attribute__((vector_size(4 * lanes), aligned(4)));

inline Lanes all(float value) {
    return Lanes{} + value;
}
inline Lanes lesser(Lanes a, Lanes b) {
    return a < b ? a : b;
}
inline Lanes greater(Lanes a, Lanes b) {
    return a > b ? a : b;
}
inline Lanes further(Lanes a, Lanes b) {
    return greater(a, -a) > greater(b, -b) ? a : b;
}

// Zero where the divisor is too small to mean anything.
inline Lanes ratio(Lanes dividend, Lanes divisor) {
    return greater(divisor, -divisor) > 1e-30F ? dividend / divisor : Lanes{};
}

// Adding 1.5 * 2^23 leaves no bits for a fraction.
inline Lanes round_within(Lanes value, float lowest, float highest) {
    return lesser(greater(value, all(lowest)), all(highest)) + 0x1.8p23F - 0x1.8p23F;
}

// The levels that a code can stand for: every integer in a range, or 16 from a table.
struct Grid {
    float lowest;
    float highest;
    std::array<float, 16> table{};    // ascending
    std::array<float, 16> borders{};  // between each and the one before

    template <bool has_table>
    Lanes nearest(Lanes value) const {
        if (!has_table) return round_within(value, lowest, highest);
        Lanes level = all(lowest);
#pragma GCC unroll 16
        for (int index = 1; index < 16; ++index) level = value > borders[index] ? all(table[index]) : level;
        return level;
    }
};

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
Fit measure(const Run& run, const Grid& grid, Lanes scale, Lanes offset) {
    const Lanes inverse = ratio(all(1), scale);
    Fit fit{.scale = scale, .offset = offset, .error = {}, .weight = run.weight};
    for (int index = 0; index < run.count; ++index) {
        const Lanes value = has_offset ? run.values[index] - offset : run.values[index];
        const Lanes level = grid.nearest<has_table>(value * inverse);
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

}  // namespace taruca::fitting
