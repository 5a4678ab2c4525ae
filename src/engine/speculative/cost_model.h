#pragma once

#include <vector>

#include "engine/speculative/drafter.h"

namespace taruca {

// Learns what a run of a model costs, and each row beyond its first, from timings that drift and have
// outliers. It is a Kalman filter, so a stretch of runs of one size moves the scale and keeps the ratios.
class CostModel {
public:
    // Each of the first so many further rows has a cost of its own, since kernels take rows in tiles: a ninth
    // may cost as much as the seven before it.
    explicit CostModel(int distinct_rows = 0);

    // In seconds, and 0 until a run has been observed.
    double run() const { return seconds_.front(); }
    double row() const { return seconds_.back(); }  // beyond the distinct ones
    double run_of(int rows) const;
    double further(int rows, int more) const;  // what so many more add to a run of `rows`

    void observe(Drafter::Work work, double seconds);

private:
    void start(Drafter::Work work, double seconds);
    void drift();

    std::vector<double> seconds_;  // of a run, each distinct row, and any other
    std::vector<std::vector<double>> covariance_;
};

}  // namespace taruca
