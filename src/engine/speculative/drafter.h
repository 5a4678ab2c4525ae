#pragma once

#include <span>
#include <vector>

#include "engine/generation.h"

namespace taruca {

// A share of successes, in which later trials count for more.
class Acceptance {
public:
    // `weight` is how many trials the prior is worth.
    Acceptance(double prior, double weight, double memory)
        : successes_(prior * weight), trials_(weight), decay_(1 - 1 / memory) {}

    double chance() const { return successes_ / trials_; }

    void record(bool success) {
        successes_ = successes_ * decay_ + (success ? 1 : 0);
        trials_ = trials_ * decay_ + 1;
    }

private:
    double successes_;
    double trials_;
    double decay_;
};

// Drafts the tokens that replies will go on with. A wrong draft costs time, and changes nothing else.
class Drafter {
public:
    struct Prospect {
        std::vector<double> chances;  // for each token that it could draft, that it and all before are right
        int backlog = 0;              // tokens of the text that it would have to read first
        bool at_once = false;         // one run of its model gives the whole draft
    };

    // Of a model.
    struct Work {
        int runs = 0;
        int rows = 0;
    };

    virtual ~Drafter() = default;

    // Cheap. It is asked before each draft, and most other steps.
    virtual Prospect prospect(Generation& generation, int max) = 0;

    // Gives each part's sequence a draft of at most its room. It may read so many rows of backlog.
    virtual Work draft(std::span<Part> parts, int backlog_rows) = 0;

    // Called after every run of the model and its sampling, before the step is accounted for.
    virtual void observe(std::span<const Part> parts, const Batch& batch) = 0;

    virtual void forget(RequestId id) = 0;
};

}  // namespace taruca
