#pragma once

#include "quant/fit_lanes.h"

namespace taruca::fitting::TARUCA_SEARCH {

// The rounding errors so far in one span of a row in each lane, and what later columns owe for them.
class Carry {
public:
    explicit Carry(const FitTask& job) : job_(job) {}

    // From here on, columns count from the block that starts at this column of the row.
    void move_to(int64_t column) {
        const int64_t span_start = column - column % job_.span;
        start_ = static_cast<int>(column - span_start);
        tiles_ = job_.feedback + panel_start(span_start / tile_side, job_.span);
        spreads_ = job_.spreads + span_start;
    }

    // Corrects the first `count` values of the block for all earlier blocks.
    void correct_block(int count, Lanes* values) const { correct(0, start_, count, values); }

    // Corrects a run of the block for its earlier runs.
    void correct_run(int first, int count, Lanes* values) const {
        correct(start_, start_ + first, count, values);
    }

    // Rounds a run's values in turn, and leaves in `corrected` each as it was by then. Gives the error.
    template <bool has_table>
    Lanes round(const Run& run, int first, const Grid& grid, Lanes scale, Lanes offset, Lanes* corrected) {
        first += start_;
        const float* shares = shares_for(first) + first * tile_side;
        const Lanes inverse = ratio(all(1), scale);
        Lanes owed[tile_side]{};
        Lanes error{};
        for (int index = 0; index < run.count; ++index, shares += tile_side) {
            const float spread = spreads_[first + index];
            corrected[index] = run.values[index] - owed[index] * (1 / spread);
            const Lanes value = corrected[index] - offset;
            const Lanes miss = value - scale * nearest_level<has_table>(grid, value * inverse);
            error += run.weights[index] * miss * miss;
            const Lanes felt = misses_[first + index] = miss * spread;
            for (int later = index + 1; later < run.count; ++later) owed[later] += shares[later] * felt;
        }
        return error;
    }

private:
    // [columns of the span][32], with this column's first.
    const float* shares_for(int column) const {
        return tiles_ + panel_start(column / tile_side, job_.span) + column % tile_side;
    }

    // For the errors of the span's columns from `from` to `first`.
    void correct(int from, int first, int count, Lanes* values) const {
        constexpr int group = lanes == 16 ? 16 : 8;
        for (int done = 0; done < count; done += group) {
            const float* shares = shares_for(first + done);
            Lanes owed[group]{};
            for (int source = from; source < first; ++source) {
#pragma GCC unroll 16
                for (int index = 0; index < group; ++index)
                    owed[index] += shares[source * tile_side + index] * misses_[source];
            }
#pragma GCC unroll 16
            for (int index = 0; index < group; ++index)
                values[done + index] -= owed[index] * (1 / spreads_[first + done + index]);
        }
    }

    const FitTask& job_;
    int start_ = 0;  // of the block, in its span
    const float* tiles_ = nullptr;
    const float* spreads_ = nullptr;
    Lanes misses_[max_span];  // each times its column's spread
};

}  // namespace taruca::fitting::TARUCA_SEARCH
