// The search has up to three stages. Each run of values first finds the scale and offset that it would like.
// In a type with sub-scales, the block then chooses the units that come nearest to all those wishes, and
// each run tries the multiples of them around its wish. Last, the units are fitted to what was chosen.
//
// With feedback, the runs are finished in turn, since each one's errors change the values of the rest. The
// units then stay as they were first chosen.
//
// This file is compiled for each instruction set, so it may emit no function that other files have too.

#include "quant/fit_search.h"

#include "quant/block_writers.h"
#include "quant/fit_carry.h"

namespace taruca::fitting::TARUCA_SEARCH {
namespace {

float at(const Reach& reach, int index) {
    return reach.first + reach.step * static_cast<float>(index);
}

// A block's two floats, of which each run's scale and offset are multiples.
struct Units {
    Lanes scale{};
    Lanes offset{};
};

// One block in each lane.
template <bool has_table, bool has_offset>
class Search {
public:
    explicit Search(const Target& target) : target_(target), runs_(target.scheme.sub_blocks()) {}

    // A block for each lane.
    void load(const float* const* values, const float* const* importance) {
        for (int first = 0; first < target_.scheme.block_values; first += lanes) {
            load_turned(values, first, &values_[first]);
            load_turned(importance, first, &weights_[first]);
        }
    }

    void solve() {
        find_units();
        if (runs_ == 1) return;
        for (int part = 0; part < runs_; ++part)
            choose_multiples(part, [&](Lanes scale, Lanes offset) { return measure(part, scale, offset); });
        refit_units();
    }

    void solve(Carry& carry) {
        const int count = target_.scheme.sub_block_values;
        carry.correct_block(runs_ * count, values_);
        find_units();
        for (int part = 0; part < runs_; ++part) {
            const int first = part * count;
            const auto round = [&](Lanes scale, Lanes offset, Lanes* corrected) {
                return Fit{scale, offset,
                           carry.round<has_table>(run(part), first, target_.grid, scale, offset, corrected)};
            };
            if (part > 0) {
                carry.correct_run(first, count, &values_[first]);
                fits_[part] = wish(part);
            }
            Lanes unused[tile_side];
            if (runs_ > 1)
                choose_multiples(part,
                                 [&](Lanes scale, Lanes offset) { return round(scale, offset, unused); });
            round(units_.scale * multiples_[part].scale, units_.offset * multiples_[part].offset,
                  &values_[first]);
        }
    }

    // The blocks of the first `count` lanes, `stride` bytes apart.
    void store(int count, std::byte* bytes, int64_t stride) const {
        // The levels of mxfp4 are doubled.
        const Words scales =
            target_.type == TensorType::mxfp4 ? (bits_of(units_.scale) >> 23) + 1 : half_bits(units_.scale);
        const Words offsets = half_bits(units_.offset);
        Words codes[64];
        for (int part = 0; part < runs_; ++part) find_codes(part, codes);
        for (int lane = 0; lane < count; ++lane) {
            Block block;
            block.scale = scales[lane];
            block.offset = offsets[lane];
            for (int part = 0; runs_ > 1 && part < runs_; ++part) {
                block.sub_scales[part] =
                    static_cast<int>(multiples_[part].scale[lane] - target_.lowest_multiple);
                block.sub_offsets[part] = static_cast<int>(multiples_[part].offset[lane]);
            }
            for (int first = 0; first < target_.scheme.block_values; first += 32) {
                int32_t words[8];
#pragma GCC unroll 8
                for (int word = 0; word < 8; ++word) words[word] = codes[first / 4 + word][lane];
                std::memcpy(&block.codes[first], words, sizeof words);
            }
            write_block(target_.type, block, bytes + lane * stride);
        }
    }

private:
    Run run(int part) const {
        const int count = target_.scheme.sub_block_values;
        return {&values_[part * count], &weights_[part * count], count, totals_[part]};
    }

    [[gnu::always_inline]] Fit measure(int part, Lanes scale, Lanes offset = all(0)) const {
        return TARUCA_SEARCH::measure<has_table, has_offset>(run(part), target_.grid, scale, offset);
    }

    void find_units() {
        sum_weights();
        if (target_.type == TensorType::mxfp4) return fit_power_of_two();
        for (int part = 0; part < runs_; ++part) fits_[part] = wish(part);
        if (runs_ > 1) return choose_units();
        units_.scale = as_half(fits_[0].scale);
        if (has_offset) units_.offset = as_half(fits_[0].offset_for(units_.scale));
    }

    void sum_weights() {
        for (int part = 0; part < runs_; ++part) {
            const Run own = run(part);
            Lanes total{};
            for (int index = 0; index < own.count; ++index) total += own.weights[index];
            totals_[part] = total;
            multiples_[part] = {all(1), all(1)};
        }
    }

    Lanes extreme_of(int part) const {
        const Run own = run(part);
        Lanes extreme{};
        for (int index = 0; index < own.count; ++index) extreme = further(own.values[index], extreme);
        return extreme;
    }

    Fit wish(int part) const { return has_offset ? wish_with_offset(part) : wish_without_offset(part); }

    // A grid is longer at its low end, but the high end sometimes suits the other values better.
    Fit wish_without_offset(int part) const {
        const Lanes extreme = extreme_of(part);
        const Grid& grid = target_.grid;
        Fit best;
        for (int index = 0; index < target_.reach.count; ++index) {
            const float past = at(target_.reach, index);
            for (const float level : {grid.lowest - past, grid.highest + past}) {
                if (level > 0 && grid.lowest == -grid.highest) continue;
                Fit fit = measure(part, extreme / level);
                fit.settle();
                best.keep_if_better(fit);
            }
        }
        return best;
    }

    Fit wish_with_offset(int part) const {
        const Run own = run(part);
        const float highest_offset = runs_ > 1 ? 0 : 3e38F;  // sub-offsets have no sign
        Lanes low = lesser(own.values[0], all(highest_offset));
        Lanes high = own.values[0];
        for (int index = 1; index < own.count; ++index) {
            low = lesser(low, own.values[index]);
            high = greater(high, own.values[index]);
        }
        Fit best;
        const auto attempt = [&](Lanes scale, Lanes offset) {
            Fit fit = measure(part, scale, offset);
            fit.settle(highest_offset);
            best.keep_if_better(fit);
        };
        const Reach& reach = target_.reach;
        for (int below = 0; below < reach.count; ++below) {
            for (int above = 0; above < reach.count; ++above) {
                const Lanes scale =
                    (high - low) / (target_.grid.highest + at(reach, below) + at(reach, above));
                attempt(scale, low + at(reach, below) * scale);
            }
        }
        attempt(best.scale, best.offset);
        return best;
    }

    void fit_power_of_two() {
        const Lanes scale =
            lesser(greater(power_of_two_below(extreme_of(0)), all(0x1p-90F)), all(0x1p120F)) / 8;
        Fit best = measure(0, scale);
        for (const float factor : {0.5F, 2.0F}) best.keep_if_better(measure(0, factor * scale));
        units_.scale = best.scale;
    }

    Lanes multiple_near(Lanes quotient) const {
        return round_within(quotient, target_.lowest_multiple, target_.highest_multiple);
    }

    // Judged by each wish's quadratic, which costs far less than measuring.
    Lanes estimate_error(const Units& units) const {
        const Lanes per_scale = ratio(all(1), units.scale);
        const Lanes per_offset = ratio(all(1), units.offset);
        Lanes error{};
        for (int part = 0; part < runs_; ++part) {
            const Fit& fit = fits_[part];
            const Lanes scale = units.scale * multiple_near(fit.scale * per_scale);
            const Lanes offset =
                has_offset ? units.offset * multiple_near(fit.offset_for(scale) * per_offset) : Lanes{};
            error += fit.error_after(scale - fit.scale, offset - fit.offset);
        }
        return error;
    }

    void choose_units() {
        Units extreme;
        for (int part = 0; part < runs_; ++part) {
            extreme = {further(fits_[part].scale, extreme.scale),
                       further(fits_[part].offset, extreme.offset)};
        }
        const float end = has_offset ? target_.highest_multiple : target_.lowest_multiple;
        units_ = {extreme.scale / end, extreme.offset / end};
        Lanes min = estimate_error(units_);
        const auto attempt = [&](const Units& units) {
            const Lanes error = estimate_error(units);
            units_.scale = error < min ? units.scale : units_.scale;
            units_.offset = error < min ? units.offset : units_.offset;
            min = lesser(error, min);
        };
        constexpr Reach reach{0.6F, -0.25F, 16};
        const auto stretched = [&](int index) { return end + (end < 0 ? -1.0F : 1.0F) * at(reach, index); };
        for (int index = 0; index < reach.count; ++index)
            attempt({extreme.scale / stretched(index), units_.offset});
        for (int index = 0; has_offset && index < reach.count; ++index) {
            attempt({units_.scale, extreme.offset / stretched(index)});
        }
        units_ = {as_half(units_.scale), as_half(units_.offset)};
    }

    void choose_multiples(int part, const auto& fit_with) {
        const Fit wished = fits_[part];
        const Lanes per_scale = ratio(all(1), units_.scale);
        const Lanes per_offset = ratio(all(1), units_.offset);
        Fit best;
        for (const float scale_step : {0.0F, -1.0F, 1.0F}) {
            const Lanes scale = units_.scale * multiple_near(wished.scale * per_scale + scale_step);
            if (!has_offset) best.keep_if_better(fit_with(scale, Lanes{}));
            for (int side = 0; has_offset && side < 2; ++side) {
                const Lanes quotient = wished.offset_for(scale) * per_offset + (side == 0 ? -0.5F : 0.5F);
                best.keep_if_better(fit_with(scale, units_.offset * multiple_near(quotient)));
            }
        }
        fits_[part] = best;
        multiples_[part] = {multiple_near(best.scale * per_scale), multiple_near(best.offset * per_offset)};
    }

    // The whole block is one more fit, whose "levels" are the runs' levels times their multiples.
    void refit_units() {
        Fit whole{.scale = units_.scale, .offset = units_.offset, .error = {}};
        for (int part = 0; part < runs_; ++part) {
            const Fit& fit = fits_[part];
            const auto [of_scale, of_offset] = multiples_[part];
            whole.miss += of_offset * fit.miss;
            whole.miss_level += of_scale * fit.miss_level;
            whole.level += of_scale * of_offset * fit.level;
            whole.level_squared += of_scale * of_scale * fit.level_squared;
            whole.weight += of_offset * of_offset * fit.weight;
        }
        whole.weight = greater(whole.weight, all(1e-20F));
        has_offset ? whole.settle(0) : whole.settle();
        units_ = {as_half(whole.scale), as_half(whole.offset)};
    }

    // Four to a word, at their place in the block.
    void find_codes(int part, Words* words) const {
        const Grid& grid = target_.grid;
        const Lanes inverse = ratio(all(1), units_.scale * multiples_[part].scale);
        const Lanes offset = units_.offset * multiples_[part].offset;
        const auto code = [&](int index) {
            const Lanes level = (values_[index] - offset) * inverse;
            return has_table ? integers(look_up(grid, grid.codes, level))
                             : integers(round_within(level, grid.lowest, grid.highest)) + target_.scheme.zero;
        };
        const int count = target_.scheme.sub_block_values;
        for (int first = part * count; first < (part + 1) * count; first += 4) {
            words[first / 4] =
                code(first) | code(first + 1) << 8 | code(first + 2) << 16 | code(first + 3) << 24;
        }
    }

    const Target& target_;
    int runs_;
    Lanes values_[256];
    Lanes weights_[256];
    Lanes totals_[16]{};
    std::array<Fit, 16> fits_;
    std::array<Units, 16> multiples_;
    Units units_;
};

// A row in each lane.
template <bool has_table, bool has_offset>
void search_with_feedback(const FitTask& job) {
    const int length = job.target.scheme.block_values;
    const int64_t row_bytes = job.row_length / length * job.target.block_bytes;
    const int64_t rows = job.blocks * length / job.row_length;
    Search<has_table, has_offset> search(job.target);
    Carry carry(job);
    for (int64_t first = 0; first < rows; first += lanes) {
        const int count = rows - first < lanes ? static_cast<int>(rows - first) : lanes;
        for (int64_t column = 0; column < job.row_length; column += length) {
            const float* values[lanes];
            const float* importance[lanes];
            for (int lane = 0; lane < lanes; ++lane) {
                values[lane] = job.values + (lane < count ? first + lane : first) * job.row_length + column;
                importance[lane] = job.importance + column;
            }
            carry.move_to(column);
            search.load(values, importance);
            search.solve(carry);
            search.store(count, job.bytes + first * row_bytes + column / length * job.target.block_bytes,
                         row_bytes);
        }
    }
}

template <bool has_table, bool has_offset>
void run_search(const FitTask& job) {
    if (job.feedback != nullptr) return search_with_feedback<has_table, has_offset>(job);
    const int length = job.target.scheme.block_values;
    Search<has_table, has_offset> search(job.target);
    for (int64_t first = 0, column = 0; first < job.blocks; first += lanes) {
        const int count = job.blocks - first < lanes ? static_cast<int>(job.blocks - first) : lanes;
        const float* values[lanes];
        const float* importance[lanes];
        for (int lane = 0; lane < lanes; ++lane) {
            values[lane] = job.values + (lane < count ? first + lane : first) * length;
            importance[lane] = job.importance + column;
            column = column + length < job.row_length ? column + length : 0;
        }
        search.load(values, importance);
        search.solve();
        search.store(count, job.bytes + first * job.target.block_bytes, job.target.block_bytes);
    }
}

}  // namespace

void search(const FitTask& job) {
    if (job.target.scheme.levels != nullptr) return run_search<true, false>(job);
    job.target.scheme.has_offset ? run_search<false, true>(job) : run_search<false, false>(job);
}

}  // namespace taruca::fitting::TARUCA_SEARCH
