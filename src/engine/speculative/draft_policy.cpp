#include "engine/speculative/draft_policy.h"

#include <algorithm>

namespace taruca {
namespace {

// Estimates are rough, so a draft must promise a little more than it costs.
constexpr double margin = 1.1;
// This share of the time goes to finding out whether the other course would pay.
constexpr double trial_share = 0.005;
constexpr double sure_chance = 0.8;
constexpr double backlog_step_seconds = 0.1;

// Those that share the cost of the drafter's runs.
int count_drafting(std::span<const DraftPolicy::Choice> choices) {
    const auto drafts = [](const DraftPolicy::Choice& choice) {
        return choice.length > 0 && !choice.looked_up;
    };
    return std::max(static_cast<int>(std::ranges::count_if(choices, drafts)), 1);
}

}  // namespace

// A token is worth the time that it takes at the best rate, and the best rate depends on the lengths that
// are chosen at that price. A few rounds settle it.
std::vector<DraftPolicy::Choice> DraftPolicy::choose(std::span<const Candidate> candidates) {
    std::vector<Choice> choices(candidates.size());
    if (model_.run() == 0) return choices;
    const auto sequences = static_cast<int>(candidates.size());
    double price = token_seconds(sequences);
    Offer taken;
    for (int round = 0; round < 3; ++round) {
        taken = allot(candidates, price, round == 0 ? sequences : count_drafting(choices), choices);
        price = (model_.run_of(sequences) + taken.seconds) / (sequences + taken.tokens);
    }
    // A cost that was learned too high would otherwise never be measured again.
    if (Choice& only = choices.front(); sequences == 1 && only.looked_up && only.length > 0) {
        const std::vector<double>& chances = candidates.front().looked_up;
        while (only.length < std::ssize(chances) && chances[only.length] > sure_chance) ++only.length;
    }
    set_thresholds(candidates, price, choices);
    add_trial(candidates, taken, choices);
    return choices;
}

// Each sequence takes the source that would profit it more, and the likeliest of all their tokens get rows.
DraftPolicy::Offer DraftPolicy::allot(std::span<const Candidate> candidates, double price, int drafting,
                                      std::span<Choice> choices) const {
    const auto sequences = static_cast<int>(candidates.size());
    std::vector<Bid> all;
    for (size_t index = 0; index < candidates.size(); ++index) {
        const Candidate& candidate = candidates[index];
        std::vector<Bid> free;
        std::vector<Bid> paid;
        free.reserve(candidate.looked_up.size());
        for (const double chance : candidate.looked_up) free.push_back({index, chance, 0});
        for (const double chance : candidate.drafted) {
            const bool needs_run = paid.empty() || !candidate.prospect.at_once;
            paid.push_back({index, chance, needs_run ? run_seconds(drafting) : drafter_.row()});
        }
        const Offer drafted = best_offer(paid, price, sequences);
        const double gain = drafted.profit - best_offer(free, price, sequences).profit;
        const bool pays = gain * candidate.horizon / (1 + drafted.tokens) > backlog_seconds(candidate);
        choices[index] = {0, !pays};
        std::ranges::copy(pays ? paid : free, std::back_inserter(all));
    }
    std::ranges::stable_sort(all, std::greater(), &Bid::chance);
    const Offer offer = best_offer(all, price, sequences);
    for (const Bid& bid : std::span(all).first(offer.rows)) ++choices[bid.sequence].length;
    return offer;
}

DraftPolicy::Offer DraftPolicy::best_offer(std::span<const Bid> bids, double price, int sequences) const {
    Offer best;
    Offer offer;
    double drafting = 0;
    for (const Bid& bid : bids) {
        drafting += bid.seconds;
        offer.tokens += bid.chance;
        offer.seconds = margin * (drafting + model_.further(sequences, ++offer.rows));
        offer.profit = offer.tokens * price - offer.seconds;
        if (offer.profit > best.profit) best = offer;
    }
    return best;
}

void DraftPolicy::set_thresholds(std::span<const Candidate> candidates, double price,
                                 std::span<Choice> choices) const {
    const auto sequences = static_cast<int>(candidates.size());
    // Alone, a draft that ends by its own chances may go on for longer than is usual.
    Choice& first = choices.front();
    if (sequences == 1 && first.length > 0 && !first.looked_up && !candidates.front().prospect.at_once)
        first.length = std::min(2 * first.length + 1, static_cast<int>(candidates.front().drafted.size()));
    int rows = 0;
    for (const Choice& choice : choices) rows += choice.length;
    if (rows == 0) return;
    const double row = model_.further(sequences, rows) / rows;
    for (size_t index = 0; index < choices.size(); ++index) {
        const double run =
            candidates[index].prospect.at_once ? 0 : row + run_seconds(count_drafting(choices));
        choices[index].thresholds = {margin * row / price, margin * run / price};
    }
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

// A trial shows what the drafter's tokens are worth, or without one what a row costs. The sequences take
// turns. Where one of many nearly always has a draft, a trial of none shows what the first further row costs.
void DraftPolicy::add_trial(std::span<const Candidate> candidates, const Offer& taken,
                            std::span<Choice> choices) {
    const auto sequences = static_cast<int>(candidates.size());
    const double earned = trial_share * model_.run_of(sequences);
    savings_for_drafts_ += earned;
    savings_for_none_ = taken.rows > 0 && sequences > 1 ? savings_for_none_ + earned : 0;
    if (savings_for_none_ > std::max(taken.profit, 16 * earned)) {
        savings_for_none_ = 0;
        std::ranges::fill(choices, Choice());
        return;
    }

    const size_t index = ++turn_ % candidates.size();
    const Candidate& candidate = candidates[index];
    Choice& choice = choices[index];
    const bool looks_up = candidate.drafted.empty();
    const double forgone = choice.length > 0 ? taken.profit * choice.length / taken.rows : 0;
    const double cost = model_.further(sequences + taken.rows, 1) +
                        (looks_up ? 0 : drafter_.run() + backlog_seconds(candidate) + forgone);
    if (choice.length > 0 && choice.looked_up == looks_up) {
        savings_for_drafts_ = std::min(savings_for_drafts_, cost);
    } else if (cost <= savings_for_drafts_ && !(looks_up && candidate.looked_up.empty())) {
        savings_for_drafts_ = 0;
        choice = {1, looks_up};
    }
}

}  // namespace taruca
