#include "engine/speculative/cost_model.h"

#include <algorithm>
#include <numeric>

namespace taruca {
namespace {

// Of a run's cost: a row's, before any is measured, and the least that it is taken to be.
constexpr double assumed_row_share = 0.15;
constexpr double min_row_share = 0.01;
// Standard deviations, as shares of a run's cost.
constexpr double doubt_of_run = 0.5;
constexpr double doubt_of_rows = 0.2;
constexpr double doubt_of_one_row = 0.07;
constexpr double timing_noise = 0.1;
constexpr double drift_of_scale = 0.02;
constexpr double drift_of_rows = 0.002;
constexpr double drift_of_one_row = 0.001;

double square(double value) {
    return value * value;
}

}  // namespace

CostModel::CostModel(int distinct_rows)
    : seconds_(distinct_rows + 2), covariance_(seconds_.size(), seconds_) {}

double CostModel::run_of(int rows) const {
    const int distinct = std::min(rows, static_cast<int>(seconds_.size()) - 1);
    const double sum = std::accumulate(seconds_.begin(), seconds_.begin() + distinct, 0.0);
    return std::max(sum + (rows - distinct) * row(), run() / 2);
}

double CostModel::further(int rows, int more) const {
    return std::max(run_of(rows + more) - run_of(rows), more * min_row_share * run());
}

void CostModel::start(Drafter::Work work, double seconds) {
    const double first = seconds / (work.runs + (work.rows - work.runs) * assumed_row_share);
    std::ranges::fill(seconds_, first * assumed_row_share);
    seconds_.front() = first;
    covariance_[0][0] = square(doubt_of_run * first);
    for (size_t one = 1; one < seconds_.size(); ++one) {
        std::fill(covariance_[one].begin() + 1, covariance_[one].end(), square(doubt_of_rows * first));
        covariance_[one][one] += square(doubt_of_one_row * first);
    }
}

void CostModel::drift() {
    for (size_t one = 0; one < seconds_.size(); ++one) {
        for (size_t other = 0; other < seconds_.size(); ++other) {
            covariance_[one][other] += square(drift_of_scale) * seconds_[one] * seconds_[other] +
                                       (one > 0 && other > 0 ? square(drift_of_rows * run()) : 0);
        }
        if (one > 0) covariance_[one][one] += square(drift_of_one_row * run());
    }
}

void CostModel::observe(Drafter::Work work, double seconds) {
    seconds = std::max(seconds, 1e-9);
    if (run() == 0) return start(work, seconds);
    drift();

    std::vector<double> counts(seconds_.size());
    const int distinct = std::min(work.rows - work.runs, static_cast<int>(counts.size()) - 2);
    counts.front() = work.runs;
    std::fill_n(counts.begin() + 1, distinct, 1);
    counts.back() = work.rows - work.runs - distinct;
    const auto dot = [&](const std::vector<double>& values) {
        return std::inner_product(values.begin(), values.end(), counts.begin(), 0.0);
    };
    const double expected = dot(seconds_);
    const double usual = std::max(expected, run());
    std::vector<double> spread(counts.size());
    std::ranges::transform(covariance_, spread.begin(), dot);
    const double variance = dot(spread) + square(timing_noise * usual);
    // A step can be held up for any length of time.
    const double surprise = std::min(seconds - expected, usual / 2);
    const double min_run = run() / 8;
    for (size_t one = 0; one < counts.size(); ++one) {
        seconds_[one] += spread[one] / variance * surprise;
        for (size_t other = 0; other < counts.size(); ++other)
            covariance_[one][other] -= spread[one] * spread[other] / variance;
    }
    seconds_.front() = std::max(run(), min_run);
    seconds_.back() = std::clamp(row(), min_row_share * run(), run());
}

}  // namespace taruca
