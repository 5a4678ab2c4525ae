#include "engine/speculative/model_drafter.h"

#include <map>
#include <utility>

#include "engine/scheduler.h"

namespace taruca {
namespace {

// A request's text as the draft model has it.
struct Shadow : Sequence {
    using Sequence::Sequence;

    Part* original = nullptr;  // during a step in which a draft is wanted
    int drafted_rows = 0;      // that it has run in that step
};

class ModelDrafter : public Drafter {
public:
    ModelDrafter(const EngineSetup& setup, DraftSampler& sampler)
        : model_(*setup.speculation.draft_model),
          scheduler_(*model_.executor, model_.layout, setup.max_running, nullptr),
          draft_sampler_(sampler) {}

    Prospect prospect(const Generation& generation, int max) const override {
        const auto shadow = shadows_.find(generation.id());
        const int backlog = generation.size() - 1 - (shadow == shadows_.end() ? 0 : shadow->second.computed);
        return {std::clamp(model_.context - generation.size(), 0, max), backlog};
    }

    Work draft(std::span<Part> parts, int backlog_rows) override {
        for (auto& [id, shadow] : shadows_) shadow.original = nullptr;
        for (Part& part : parts) {
            if (part.room > 0) catch_up(Generation::of(part)).original = &part;
        }
        for (auto& [id, shadow] : shadows_) scheduler_.hold(shadow, shadow.original == nullptr);
        parts_ = scheduler_.schedule({backlog_rows + static_cast<int>(parts.size())});

        Work work;
        Batch batch;
        for (Part& part : parts_) {
            Shadow& shadow = shadow_of(part);
            shadow.drafted_rows = 0;
            // The last token of a draft needs no row.
            if (part.end() == shadow.size()) scheduler_.make_room_for_draft(part, shadow.original->room - 1);
            part.add_rows(batch, part.first, part.end());
        }
        std::vector<const Part*> owners;
        for (const Part& part : parts_) owners.push_back(&part);
        while (!owners.empty()) {
            ++work.runs;
            work.rows += static_cast<int>(batch.rows.size());
            owners = run(batch, owners);
        }
        return work;
    }

    void observe(std::span<const Part> /*parts*/, const Batch& /*batch*/) override {
        for (Part& part : std::exchange(parts_, {})) {
            Shadow& shadow = shadow_of(part);
            part.kept += std::min(shadow.original->accepted(), shadow.drafted_rows);
            shadow.draft.clear();
            catch_up(Generation::of(*shadow.original));
        }
        scheduler_.account();
    }

    void forget(RequestId id) override {
        if (!std::exchange(parts_, {}).empty()) scheduler_.abandon_step();
        if (const auto shadow = shadows_.find(id); shadow != shadows_.end()) {
            scheduler_.remove(shadow->second);
            shadows_.erase(shadow);
        }
    }

private:
    static Shadow& shadow_of(const Part& part) { return static_cast<Shadow&>(*part.sequence); }

    // The model's vocabulary may be padded further than this one's.
    Token known(Token token) const { return token < model_.vocabulary_size ? token : 0; }

    Shadow& catch_up(const Generation& generation) {
        const auto [entry, is_new] =
            shadows_.try_emplace(generation.id(), std::vector<Token>(), std::vector<EmbeddingSpan>(),
                                 std::vector<float>(), 0, generation.cache_salt);
        Shadow& shadow = entry->second;
        const int length = std::min(generation.size(), model_.context);
        while (shadow.size() < length) shadow.append(known(generation.tokens[shadow.size()]));
        if (is_new) {
            shadow.marks = generation.marks;
            shadow.use_cache = generation.use_cache;
            scheduler_.add(shadow);
        }
        return shadow;
    }

    // Runs the batch, and replaces it with the rows of the new drafts. `owners` go by Row::sequence.
    std::vector<const Part*> run(Batch& batch, std::span<const Part* const> owners) {
        std::span<const float> logits = model_.executor->run(batch);
        Batch next;
        std::vector<const Part*> next_owners;
        for (const Row& row : batch.rows) {
            if (!row.wants_logits) continue;
            const Part& part = *owners[row.sequence];
            Shadow& shadow = shadow_of(part);
            Generation& generation = Generation::of(*shadow.original);
            draft_sampler_.sample(generation, logits.first(model_.vocabulary_size));
            logits = logits.subspan(model_.vocabulary_size);
            if (!draft_sampler_.goes_on(*shadow.original) || shadow.drafted_rows == part.room) continue;
            shadow.draft.push_back(known(generation.draft.back()));
            ++shadow.drafted_rows;
            part.add_rows(next, row.index + 1, row.index + 2);
            next_owners.push_back(&part);
        }
        batch = std::move(next);
        return next_owners;
    }

    Runnable model_;
    Scheduler scheduler_;
    DraftSampler& draft_sampler_;
    std::map<RequestId, Shadow> shadows_;
    std::span<Part> parts_;  // its own step, which ends when the model's has shown what stands
};

}  // namespace

std::unique_ptr<Drafter> make_model_drafter(const EngineSetup& setup, DraftSampler& sampler) {
    return std::make_unique<ModelDrafter>(setup, sampler);
}

}  // namespace taruca
