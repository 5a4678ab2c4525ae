#pragma once

#include <array>
#include <span>
#include <vector>

#include "engine/speculative/drafter.h"

namespace taruca {

// Learns what a run of a model costs, and each row beyond its first, from timings that drift and have
// outliers. It is a Kalman filter, so a stretch of runs of one size moves the scale and keeps the ratio.
class CostModel {
public:
    double run() const { return seconds_[0]; }
    double row() const { return seconds_[1]; }
    void observe(Drafter::Work work, double seconds);

private:
    using Pair = std::array<double, 2>;
    Pair seconds_{};
    std::array<Pair, 2> covariance_{};
};

// Chooses the sources and lengths of drafts, for the most tokens a second.
class DraftPolicy {
public:
    struct Candidate {
        Drafter::Prospect prospect;     // of the drafter with a model, if there is one
        std::vector<double> looked_up;  // the chances of look-up, which costs only its rows
        int horizon;                    // tokens that the reply is likely to go on for
    };

    struct Choice {
        int length = 0;
        bool looked_up = false;
        double profit = 0;  // seconds
    };

    // One candidate for each sequence of a step without prompts.
    std::vector<Choice> choose(std::span<const Candidate> candidates);

    // How many rows of backlog a step can afford.
    int backlog_rows() const;

    void observe_drafting(Drafter::Work work, double seconds);
    void observe_step(int rows, double seconds);

private:
    double backlog_seconds(const Candidate& candidate) const;
    void add_trial(std::span<const Candidate> candidates, std::span<Choice> choices);

    CostModel model_;
    CostModel drafter_;
    double savings_ = 0;  // seconds that may be spent on trials
    size_t turn_ = 0;
};

}  // namespace taruca
