#include "engine/speculative/speculator.h"

#include "engine/speculative/assistant_drafter.h"
#include "engine/speculative/block_drafter.h"
#include "engine/speculative/model_drafter.h"
#include "engine/speculative/mtp_drafter.h"
#include "runtime/page_counts.h"

namespace taruca {
namespace {

// A reply is taken to go on for as long as it has so far, and at least for this.
constexpr int min_horizon = 128;

std::unique_ptr<Drafter> make_drafter(const EngineSetup& setup, const Tokenizer* tokenizer) {
    using enum Speculation;
    const Speculation kind = setup.speculation.kind;
    if (kind == mtp || kind == eagle3) return make_mtp_drafter(setup, tokenizer);
    if (kind == assistant) return make_assistant_drafter(setup, tokenizer);
    if (kind == dflash) return make_block_drafter(setup, tokenizer);
    return kind == draft_model ? make_model_drafter(setup, tokenizer) : nullptr;
}

bool has_prompts(std::span<const Part> parts) {
    return std::ranges::any_of(parts, [](const Part& part) { return part.count > 1; });
}

}  // namespace

Speculator::Speculator(const EngineSetup& setup, const Tokenizer* tokenizer)
    : drafter_(make_drafter(setup, tokenizer)),
      longest_(setup.speculation.longest),
      longest_by_drafter_(longest_),
      adaptive_(setup.speculation.adaptive) {
    if (adaptive_ || !drafter_) lookup_.emplace(setup, tokenizer);
    if (adaptive_ && setup.speculation.kind != Speculation::dflash) longest_by_drafter_ = max_model_draft;
}

void Speculator::draft(std::span<Part> parts, Scheduler& scheduler) {
    // A step with a prompt is bound by arithmetic, and has no rows to spare.
    if (adaptive_ && has_prompts(parts)) return;
    std::vector<DraftPolicy::Candidate> candidates;
    std::vector<DraftPolicy::Choice> choices;
    for (const Part& part : parts) {
        Generation& generation = Generation::of(part);
        const int left = generation.tokens_left();
        DraftPolicy::Candidate& candidate = candidates.emplace_back(DraftPolicy::Candidate{
            .horizon = std::min(left, std::max(min_horizon, generation.reply_tokens()))});
        if (part.count == 1 && part.end() == generation.size() && generation.reply_tokens() > 0 && left > 1) {
            const int max = std::min(longest_, left - 1);
            if (drafter_)
                candidate.prospect = drafter_->prospect(generation, std::min(max, longest_by_drafter_));
            if (lookup_) candidate.looked_up = lookup_->guess(generation, max, !adaptive_);
        }
        choices.push_back(
            {static_cast<int>((drafter_ ? candidate.prospect.chances : candidate.looked_up).size()),
             !drafter_});
    }
    if (adaptive_) choices = policy_.choose(candidates);

    // The drafter takes every part that has room, so look-up's get theirs afterwards.
    for (size_t index = 0; index < parts.size(); ++index) {
        if (choices[index].length > 0 && !choices[index].looked_up)
            scheduler.make_room_for_draft(parts[index], choices[index].length);
    }
    if (std::ranges::any_of(parts, [](const Part& part) { return part.room > 0; })) {
        const Stopwatch stopwatch;
        const Drafter::Work work = drafter_->draft(parts, policy_.backlog_rows());
        policy_.observe_drafting(work, stopwatch.seconds());
    }
    for (size_t index = 0; index < parts.size(); ++index) {
        if (choices[index].length == 0 || !choices[index].looked_up) continue;
        scheduler.make_room_for_draft(parts[index], choices[index].length);
        lookup_->draft(Generation::of(parts[index]), parts[index].room);
    }
}

void Speculator::observe(std::span<const Part> parts, const Batch& batch, double seconds) {
    if (!has_prompts(parts)) policy_.observe_step(static_cast<int>(batch.rows.size()), seconds);
    if (drafter_) drafter_->observe(parts, batch);
    if (!lookup_) return;
    for (const Part& part : parts) lookup_->learn(Generation::of(part));
}

void Speculator::forget(const Generation& generation) {
    if (drafter_) drafter_->forget(generation.id());
    if (lookup_) lookup_->finish(generation);
}

}  // namespace taruca
