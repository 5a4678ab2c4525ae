#pragma once

#include <memory>

#include "engine/scheduler.h"
#include "engine/setup.h"
#include "engine/speculative/draft_policy.h"
#include "engine/speculative/draft_sampler.h"

namespace taruca {

// Adds drafts to an engine's steps: look-up or a drafter with a model makes them, and the policy says which,
// and how long they should be.
class Speculator {
public:
    Speculator(const EngineSetup& setup, const Tokenizer* tokenizer);

    // Gives some of the parts' sequences a draft, and room for it.
    void draft(std::span<Part> parts, Scheduler& scheduler);

    // After the parts have been run and sampled, which took so long.
    void observe(std::span<const Part> parts, const Batch& batch, double seconds);

    // Once its last step has been observed.
    void forget(const Generation& generation);

private:
    DraftPolicy::Candidate candidate_for(const Part& part, double token_seconds);

    std::unique_ptr<Lookup> lookup_;  // null if the drafter must always draft
    DraftSampler sampler_;
    std::unique_ptr<Drafter> drafter_;  // null if there is only look-up
    DraftPolicy policy_;
    int longest_;
    int longest_by_drafter_;
    bool adaptive_;
};

}  // namespace taruca
