// The search has up to three stages. Each run of values first finds the scale and offset that it would like.
// In a type with sub-scales, the block then chooses the units that come nearest to all those wishes, and
// each run tries the multiples of them around its wish. Last, the units are fitted to what was chosen.

#include "formats/fit_blocks.h"

#include <algorithm>
#include <cassert>
#include <cmath>

#include "base/half.h"
#include "formats/block_writers.h"
#include "formats/fit_lanes.h"

namespace taruca {
namespace {

using namespace fitting;

// Where to put a run's extreme value, in levels past the end of the grid.
struct Reach {
    float first;
    float step;
    int count;

    float operator[](int index) const { return first + step * static_cast<float>(index); }
};

constexpr Reach reach_of(TensorType type) {
    using enum TensorType;
    if (type == q8_0) return {0.3F, -0.6F, 6};
    if (type == q6_k) return {0.5F, -0.45F, 8};
    if (type == q5_0) return {0.7F, -0.4F, 7};
    if (type == q4_0 || type == q3_k) return {1, -0.35F, 6};
    if (type == iq4_nl || type == iq4_xs) return {14, -7, 6};
    if (type == q2_k) return {0.6F, -0.33F, 4};
    return {0.5F, -0.33F, 5};  // at both ends, for a type with an offset
}

Lanes as_half(Lanes value) {
    for (int lane = 0; lane < lanes; ++lane) {
        value[lane] =
            half_to_float(float_to_half(std::clamp<float>(value[lane], -largest_half, largest_half)));
    }
    return value;
}

// What the search needs of a Scheme.
struct Target {
    explicit Target(TensorType target_type)
        : type(target_type), scheme(scheme_of(type)), reach(reach_of(type)) {
        for (int code = (1 << scheme.code_bits) - 1; code >= 0; --code)
            codes[scheme.level(code) + 128] = code;
        for (int code = 0; code < 16; ++code) grid.table[code] = static_cast<float>(scheme.level(code));
        std::ranges::sort(grid.table);
        for (int index = 1; index < 16; ++index)
            grid.borders[index] = (grid.table[index - 1] + grid.table[index]) / 2;
        // Some programs negate a q8_0 code, which -128 would not survive.
        grid.lowest = std::max(grid.table.front(), -127.0F);
        grid.highest = scheme.levels != nullptr
                           ? grid.table.back()
                           : static_cast<float>(scheme.level((1 << scheme.code_bits) - 1));
    }

    TensorType type;
    Scheme scheme;
    Reach reach;
    Grid grid{};
    std::array<uint8_t, 256> codes{};  // by level + 128
    float lowest_multiple = static_cast<float>(scheme.sub_scale_base);
    float highest_multiple = lowest_multiple + static_cast<float>((1 << scheme.sub_scale_bits) - 1);
};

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

    void load(int lane, const float* values, const float* importance) {
        for (int index = 0; index < target_.scheme.block_values; ++index) {
            values_[index][lane] = values[index];
            weights_[index][lane] = importance[index];
        }
    }

    void solve() {
        sum_weights();
        if (target_.type == TensorType::mxfp4) return fit_power_of_two();
        for (int part = 0; part < runs_; ++part)
            fits_[part] = has_offset ? wish_with_offset(part) : wish(part);
        if (runs_ == 1) {
            units_.scale = as_half(fits_[0].scale);
            if (has_offset) units_.offset = as_half(fits_[0].offset_for(units_.scale));
        } else {
            choose_units();
            for (int part = 0; part < runs_; ++part) choose_multiples(part);
            refit_units();
        }
        assign_levels();
    }

    void store(int lane, std::byte* bytes) const {
        Block block;
        const float scale = units_.scale[lane];
        // The levels of mxfp4 are doubled.
        block.scale = target_.type == TensorType::mxfp4 ? std::ilogb(scale) + 128 : float_to_half(scale);
        block.offset = float_to_half(units_.offset[lane]);
        for (int part = 0; part < runs_; ++part) {
            block.sub_scales[part] = static_cast<int>(multiples_[part].scale[lane] - target_.lowest_multiple);
            block.sub_offsets[part] = static_cast<int>(multiples_[part].offset[lane]);
        }
        for (int index = 0; index < target_.scheme.block_values; ++index) {
            block.codes[index] = target_.codes[static_cast<int>(values_[index][lane]) + 128];
        }
        write_block(target_.type, block, bytes);
    }

private:
    Run run(int part) const {
        const int count = target_.scheme.sub_block_values;
        return {&values_[part * count], &weights_[part * count], count, totals_[part]};
    }

    Fit measure(int part, Lanes scale, Lanes offset = all(0)) const {
        return fitting::measure<has_table, has_offset>(run(part), target_.grid, scale, offset);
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

    // A grid is longer at its low end, but the high end sometimes suits the other values better.
    Fit wish(int part) const {
        const Lanes extreme = extreme_of(part);
        const Grid& grid = target_.grid;
        Fit best;
        for (int index = 0; index < target_.reach.count; ++index) {
            const float past = target_.reach[index];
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
                const Lanes scale = (high - low) / (target_.grid.highest + reach[below] + reach[above]);
                attempt(scale, low + reach[below] * scale);
            }
        }
        attempt(best.scale, best.offset);
        return best;
    }

    void fit_power_of_two() {
        Lanes scale = extreme_of(0);
        for (int lane = 0; lane < lanes; ++lane) {
            scale[lane] = std::ldexp(1.0F, std::clamp(std::ilogb(scale[lane]), -90, 120) - 3);
        }
        Fit best = measure(0, scale);
        for (const float factor : {0.5F, 2.0F}) best.keep_if_better(measure(0, factor * scale));
        units_.scale = best.scale;
        assign_levels();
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
        Lanes least = estimate_error(units_);
        const auto attempt = [&](const Units& units) {
            const Lanes error = estimate_error(units);
            units_.scale = error < least ? units.scale : units_.scale;
            units_.offset = error < least ? units.offset : units_.offset;
            least = lesser(error, least);
        };
        constexpr Reach reach{0.6F, -0.25F, 16};
        const auto stretched = [&](int index) { return end + std::copysign(1.0F, end) * reach[index]; };
        for (int index = 0; index < reach.count; ++index)
            attempt({extreme.scale / stretched(index), units_.offset});
        for (int index = 0; has_offset && index < reach.count; ++index) {
            attempt({units_.scale, extreme.offset / stretched(index)});
        }
        units_ = {as_half(units_.scale), as_half(units_.offset)};
    }

    void choose_multiples(int part) {
        const Fit wished = fits_[part];
        const Lanes per_scale = ratio(all(1), units_.scale);
        const Lanes per_offset = ratio(all(1), units_.offset);
        Fit best;
        for (const float scale_step : {0.0F, -1.0F, 1.0F}) {
            const Lanes scale = units_.scale * multiple_near(wished.scale * per_scale + scale_step);
            if (!has_offset) best.keep_if_better(measure(part, scale));
            for (int side = 0; has_offset && side < 2; ++side) {
                const Lanes quotient = wished.offset_for(scale) * per_offset + (side == 0 ? -0.5F : 0.5F);
                best.keep_if_better(measure(part, scale, units_.offset * multiple_near(quotient)));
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

    // The levels take the values' place.
    void assign_levels() {
        const int count = target_.scheme.sub_block_values;
        for (int part = 0; part < runs_; ++part) {
            const Lanes inverse = ratio(all(1), units_.scale * multiples_[part].scale);
            const Lanes offset = units_.offset * multiples_[part].offset;
            for (int index = part * count; index < (part + 1) * count; ++index) {
                values_[index] =
                    target_.grid.template nearest<has_table>((values_[index] - offset) * inverse);
            }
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

struct Job {
    Target target;
    std::span<const float> values;
    std::span<const float> importance;
    std::byte* bytes;
};

template <bool has_table, bool has_offset>
void run_search(const Job& job) {
    const TypeInfo& info = type_info(job.target.type);
    const int64_t blocks = std::ssize(job.values) / info.block_values;
    Search<has_table, has_offset> search(job.target);
    for (int64_t first = 0; first < blocks; first += lanes) {
        for (int lane = 0; lane < lanes; ++lane) {
            const int64_t start = std::min(first + lane, blocks - 1) * info.block_values;
            search.load(lane, &job.values[start], &job.importance[start % std::ssize(job.importance)]);
        }
        search.solve();
        for (int lane = 0; lane < std::min<int64_t>(lanes, blocks - first); ++lane) {
            search.store(lane, job.bytes + (first + lane) * info.block_bytes);
        }
    }
}

void run_job(const Job& job) {
    if (job.target.scheme.levels != nullptr) return run_search<true, false>(job);
    job.target.scheme.has_offset ? run_search<false, true>(job) : run_search<false, false>(job);
}

#ifdef __x86_64__
[[gnu::target("avx2"), gnu::flatten]] void run_job_with_avx2(const Job& job) {
    run_job(job);
}
#endif

}  // namespace

void fit_blocks(TensorType type, std::span<const float> values, std::span<const float> importance,
                std::span<std::byte> bytes) {
    assert(std::ranges::count(fitted_types, type) == 1 && values.size() % importance.size() == 0);
    assert(std::ssize(bytes) == byte_count(type, std::ssize(values)));
    const Job job{Target(type), values, importance, bytes.data()};
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) return run_job_with_avx2(job);
#endif
    run_job(job);
}

}  // namespace taruca
