#include "engine/speculative/draft_policy.h"

#include <algorithm>

namespace taruca {
namespace {

// Of a run's cost: a row's, before any is measured.
constexpr double assumed_row_share = 0.15;
// Standard deviations, as shares of the value.
constexpr double timing_noise = 0.1;
constexpr double drift_of_scale = 0.02;
constexpr double drift_of_row = 0.002;

// Estimates are rough, so a draft must promise a little more than it costs.
constexpr double margin = 1.1;
// While drafts do not pay, this share of the time goes to finding out whether they would again.
constexpr double trial_share = 0.005;
constexpr double backlog_step_seconds = 0.1;

struct Offer {
    int length = 0;
    double tokens = 0;  // that are likely to stand
    double seconds = 0;
    double profit = 0;
};

Offer best_offer(std::span<const double> chances, double price, double start_seconds, double token_seconds) {
    Offer offer{.seconds = margin * start_seconds};
    for (const double chance : chances) {
        if (chance * price <= margin * token_seconds) break;
        ++offer.length;
        offer.tokens += chance;
        offer.seconds += margin * token_seconds;
    }
    offer.profit = offer.tokens * price - offer.seconds;
    return offer.profit > 0 ? offer : Offer();
}

}  // namespace

void CostModel::observe(Drafter::Work work, double seconds) {
    const Pair counts{static_cast<double>(work.runs), static_cast<double>(work.rows - work.runs)};
    seconds = std::max(seconds, 1e-9);
    if (run() == 0) {
        const double first = seconds / (counts[0] + counts[1] * assumed_row_share);
        seconds_ = {first, first * assumed_row_share};
        covariance_ = {{{0.25 * first * first, 0}, {0, 0.04 * first * first}}};
        return;
    }
    for (int one = 0; one < 2; ++one) {
        for (int other = 0; other < 2; ++other) {
            covariance_[one][other] += drift_of_scale * drift_of_scale * seconds_[one] * seconds_[other];
        }
    }
    covariance_[1][1] += drift_of_row * drift_of_row * run() * run();

    const auto dot = [&](const Pair& pair) { return pair[0] * counts[0] + pair[1] * counts[1]; };
    const double expected = dot(seconds_);
    const Pair spread{dot(covariance_[0]), dot(covariance_[1])};
    const double variance = dot(spread) + timing_noise * timing_noise * expected * expected;
    // A step can be held up for any length of time.
    const double surprise = std::min(seconds - expected, expected / 2);
    const double min_run = run() / 8;
    for (int one = 0; one < 2; ++one) {
        seconds_[one] += spread[one] / variance * surprise;
        for (int other = 0; other < 2; ++other)
            covariance_[one][other] -= spread[one] * spread[other] / variance;
    }
    seconds_[0] = std::max(run(), min_run);
    seconds_[1] = std::clamp(row(), run() / 100, run());
}

// A token is worth the time that it takes at the best rate, and the best rate depends on the lengths that
// are chosen at that price. A few rounds settle it.
std::vector<DraftPolicy::Choice> DraftPolicy::choose(std::span<const Candidate> candidates) {
    std::vector<Choice> choices(candidates.size());
    if (model_.run() == 0) return choices;
    const auto sequences = static_cast<double>(candidates.size());
    const double plain_seconds = model_.run() + (sequences - 1) * model_.row();
    const double run_seconds = (drafter_.run() + (sequences - 1) * drafter_.row()) / sequences;

    double price = plain_seconds / sequences;
    for (int round = 0; round < 3; ++round) {
        double tokens = sequences;
        double seconds = plain_seconds;
        for (size_t index = 0; index < candidates.size(); ++index) {
            const Candidate& candidate = candidates[index];
            const Offer free = best_offer(candidate.looked_up, price, 0, model_.row());
            const bool at_once = candidate.prospect.at_once;
            const Offer paid = best_offer(candidate.prospect.chances, price, at_once ? run_seconds : 0,
                                          model_.row() + (at_once ? drafter_.row() : run_seconds));
            const double rounds_left = candidate.horizon / (1 + paid.tokens);
            const bool pays = (paid.profit - free.profit) * rounds_left > backlog_seconds(candidate);
            const Offer& taken = pays ? paid : free;
            choices[index] = {taken.length, !pays, taken.profit};
            tokens += taken.tokens;
            seconds += taken.seconds;
        }
        price = seconds / tokens;
    }
    savings_ += trial_share * plain_seconds;
    add_trial(candidates, choices);
    return choices;
}

int DraftPolicy::backlog_rows() const {
    return drafter_.row() == 0
               ? 32
               : static_cast<int>(std::clamp(backlog_step_seconds / drafter_.row(), 8.0, 512.0));
}

void DraftPolicy::observe_drafting(Drafter::Work work, double seconds) {
    if (work.runs > 0) drafter_.observe(work, seconds);
}

void DraftPolicy::observe_step(int rows, double seconds) {
    model_.observe({1, rows}, seconds);
}

double DraftPolicy::backlog_seconds(const Candidate& candidate) const {
    return candidate.prospect.backlog * drafter_.row();
}

// The sequences take turns. A trial shows what the drafter's tokens are worth, or without one what a row
// costs.
void DraftPolicy::add_trial(std::span<const Candidate> candidates, std::span<Choice> choices) {
    const size_t index = ++turn_ % candidates.size();
    const Candidate& candidate = candidates[index];
    Choice& choice = choices[index];
    const bool looks_up = candidate.prospect.chances.empty();
    const double cost =
        model_.row() + (looks_up ? 0 : drafter_.run() + backlog_seconds(candidate) + choice.profit);
    if (choice.length > 0 && choice.looked_up == looks_up) {
        savings_ = std::min(savings_, cost);
    } else if (cost <= savings_ && !(looks_up && candidate.looked_up.empty())) {
        savings_ = 0;
        choice = {1, looks_up};
    }
}

}  // namespace taruca
