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

// What the chance of a draft's token, with all before it, must be.
struct Thresholds {
    double row = 0;  // for it to be checked, once it is drafted
    double run = 0;  // for it to be drafted and checked
};

// Drafts the tokens that replies will go on with. A wrong draft costs time, and changes nothing else.
class Drafter {
public:
    struct Prospect {
        int longest = 0;       // draft
        int backlog = 0;       // tokens of the text that it would have to read first
        bool at_once = false;  // one run of its model gives the whole draft
    };

    // Of a model.
    struct Work {
        int runs = 0;
        int rows = 0;
    };

    virtual ~Drafter() = default;

    // Cheap. It is asked before each draft, and most other steps.
    virtual Prospect prospect(const Generation& /*generation*/, int max) const { return {max}; }

    // Gives each part's sequence a draft of at most its room. It may read so many rows of backlog.
    virtual Work draft(std::span<Part> parts, int backlog_rows) = 0;

    // Called after every run of the model and its sampling, before the step is accounted for.
    virtual void observe(std::span<const Part> parts, const Batch& batch) = 0;

    virtual void forget(RequestId id) = 0;
};

}  // namespace taruca
