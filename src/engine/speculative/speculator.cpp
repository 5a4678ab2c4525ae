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
constexpr double slight_chance = 0.02;  // at which look-up stops guessing

std::unique_ptr<Drafter> make_drafter(const EngineSetup& setup, DraftSampler& sampler) {
    using enum Speculation;
    const Speculation kind = setup.speculation.kind;
    if (kind == mtp || kind == eagle3) return make_mtp_drafter(setup, sampler);
    if (kind == assistant) return make_assistant_drafter(setup, sampler);
    if (kind == dflash) return make_block_drafter(setup, sampler);
    return kind == draft_model ? make_model_drafter(setup, sampler) : nullptr;
}

// Of a draft for which look-up's clues are weighed too. Where look-up is wrong, the drafter does worse than
// is usual.
std::vector<double> joint_chances(double acceptance, std::span<const double> looked_up, int length) {
    std::vector<double> chances(length);
    double chance = 1;
    for (size_t index = 0; index < chances.size(); ++index) {
        const double before = index == 0 ? 1 : index <= looked_up.size() ? looked_up[index - 1] : 0;
        const double alone = index < looked_up.size() && before > 0 ? looked_up[index] / before : 0;
        chances[index] = chance *= std::max(acceptance, alone + (1 - alone) * acceptance / 2);
    }
    return chances;
}

bool has_prompts(std::span<const Part> parts) {
    return std::ranges::any_of(parts, [](const Part& part) { return part.count > 1; });
}

}  // namespace

Speculator::Speculator(const EngineSetup& setup, const Tokenizer* tokenizer)
    : lookup_(setup.speculation.adaptive || setup.speculation.kind == Speculation::lookup
                  ? std::make_unique<Lookup>(setup, tokenizer)
                  : nullptr),
      sampler_(setup, tokenizer, lookup_.get()),
      drafter_(make_drafter(setup, sampler_)),
      longest_(setup.speculation.longest),
      longest_by_drafter_(longest_),
      adaptive_(setup.speculation.adaptive) {
    if (adaptive_ && setup.speculation.kind != Speculation::dflash) longest_by_drafter_ = max_model_draft;
}

DraftPolicy::Candidate Speculator::candidate_for(const Part& part, double token_seconds) {
    Generation& generation = Generation::of(part);
    const int left = generation.tokens_left();
    DraftPolicy::Candidate candidate{.horizon =
                                         std::min(left, std::max(min_horizon, generation.reply_tokens()))};
    if (part.count > 1 || part.end() < generation.size() || generation.reply_tokens() == 0 || left <= 1)
        return candidate;
    const int max = std::min(longest_, left - 1);
    if (lookup_)
        candidate.looked_up = lookup_->guess(generation, max, adaptive_ ? slight_chance : 0, token_seconds);
    if (!drafter_) return candidate;
    candidate.prospect = drafter_->prospect(generation, std::min(max, longest_by_drafter_));
    candidate.drafted =
        joint_chances(sampler_.acceptance(generation), candidate.looked_up, candidate.prospect.longest);
    return candidate;
}

void Speculator::draft(std::span<Part> parts, Scheduler& scheduler) {
    // A step with a prompt is bound by arithmetic, and has no rows to spare.
    if (adaptive_ && has_prompts(parts)) return;
    const double token_seconds = adaptive_ ? policy_.token_seconds(static_cast<int>(parts.size())) : 0;
    std::vector<DraftPolicy::Candidate> candidates;
    std::vector<DraftPolicy::Choice> choices;
    for (const Part& part : parts) {
        const DraftPolicy::Candidate& candidate = candidates.emplace_back(candidate_for(part, token_seconds));
        choices.push_back(
            {static_cast<int>((drafter_ ? candidate.drafted : candidate.looked_up).size()), !drafter_});
    }
    if (adaptive_) choices = policy_.choose(candidates);

    // The drafter takes every part that has room, so look-up's get theirs afterwards.
    for (size_t index = 0; index < parts.size(); ++index) {
        const DraftPolicy::Choice& choice = choices[index];
        if (choice.length == 0 || choice.looked_up) continue;
        scheduler.make_room_for_draft(parts[index], choice.length);
        sampler_.begin(Generation::of(parts[index]), choice.thresholds);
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
    sampler_.observe(parts);
    if (drafter_) drafter_->observe(parts, batch);
    if (!lookup_) return;
    for (const Part& part : parts) lookup_->learn(Generation::of(part));
}

void Speculator::forget(const Generation& generation) {
    sampler_.forget(generation.id());
    if (drafter_) drafter_->forget(generation.id());
    if (lookup_) lookup_->finish(generation);
}

}  // namespace taruca
