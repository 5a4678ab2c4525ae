#pragma once

#include <span>
#include <vector>

#include "engine/speculative/cost_model.h"

namespace taruca {

// Chooses the sources and lengths of drafts, for the most tokens a second.
class DraftPolicy {
public:
    struct Candidate {
        // For each token of a draft, the chance that it and all before are right.
        std::vector<double> drafted;    // by the drafter with a model, if there is one
        std::vector<double> looked_up;  // by look-up, which costs only its rows
        int horizon;                    // tokens that the reply is likely to go on for
        Drafter::Prospect prospect;
    };

    struct Choice {
        int length = 0;
        bool looked_up = false;
        Thresholds thresholds;  // by which the drafter may stop sooner
    };

    // One candidate for each sequence of a step without prompts.
    std::vector<Choice> choose(std::span<const Candidate> candidates);

    // In a step of so many sequences with no drafts. It is 0 until a step has been timed.
    double token_seconds(int sequences) const { return model_.run_of(sequences) / sequences; }

    // How many rows of backlog a step can afford.
    int backlog_rows() const;

    void observe_drafting(Drafter::Work work, double seconds);
    void observe_step(int rows, double seconds);

private:
    // For one row.
    struct Bid {
        size_t sequence;
        double chance;
        double seconds;  // of drafting its token
    };

    // For the first so many of some bids.
    struct Offer {
        int rows = 0;
        double tokens = 0;  // that are likely to stand
        double seconds = 0;
        double profit = 0;  // seconds
    };

    Offer allot(std::span<const Candidate> candidates, double price, int drafting,
                std::span<Choice> choices) const;
    Offer best_offer(std::span<const Bid> bids, double price, int sequences) const;
    void set_thresholds(std::span<const Candidate> candidates, double price, std::span<Choice> choices) const;
    double run_seconds(int drafting) const {
        return drafter_.run_of(drafting) / drafting;
    }  // for each of them
    double backlog_seconds(const Candidate& candidate) const;
    void add_trial(std::span<const Candidate> candidates, const Offer& taken, std::span<Choice> choices);

    CostModel model_{31};
    CostModel drafter_;
    double savings_for_drafts_ = 0;  // seconds that may be spent on trials
    double savings_for_none_ = 0;
    size_t turn_ = 0;
};

}  // namespace taruca
