#include "engine/speculative/assistant_drafter.h"

#include <map>

// Every row of a draft stands at the text's last token, and sees the positions before that. It takes the
// latest token, and the model's last hidden state or after that the assistant's own.
namespace taruca {
namespace {

class AssistantDrafter : public Drafter {
public:
    AssistantDrafter(const EngineSetup& setup, DraftSampler& sampler)
        : executor_(*setup.model.executor), draft_sampler_(sampler) {}

    Work draft(std::span<Part> parts, int /*backlog_rows*/) override {
        Work work;
        for (int step = 0;; ++step) {
            Batch batch{.pass = 1};
            std::vector<Generation*> owners;
            for (const Part& part : parts) {
                Generation& generation = Generation::of(part);
                if (!draft_sampler_.goes_on(part)) continue;
                Row& row =
                    batch.rows.emplace_back(generation.row(part.first, static_cast<int>(owners.size())));
                row.token = generation.token(part.first + step);
                row.last_visible = part.first - 1;
                row.embedding = states_[generation.id()];
                batch.sequences.push_back(generation.view());
                owners.push_back(&generation);
            }
            if (owners.empty()) return work;
            const std::span<const float> logits = executor_.run(batch);
            for (size_t index = 0; index < owners.size(); ++index) {
                keep_state(*owners[index], index, owners.size());
                draft_sampler_.sample(*owners[index],
                                      logits.subspan(index * draft_sampler_.width(), draft_sampler_.width()));
            }
            ++work.runs;
            work.rows += static_cast<int>(owners.size());
        }
    }

    void observe(std::span<const Part> parts, const Batch& batch) override {
        const size_t outputs = std::ranges::count(batch.rows, true, &Row::wants_logits);
        for (size_t output = 0; const Row& row : batch.rows) {
            if (!row.wants_logits) continue;
            const Part& part = parts[row.sequence];
            if (row.index == part.first + part.kept - 1) keep_state(Generation::of(part), output, outputs);
            ++output;
        }
    }

    void forget(RequestId id) override { states_.erase(id); }

private:
    void keep_state(const Generation& generation, size_t output, size_t outputs) {
        const std::span<const float> hidden = executor_.hidden();
        const std::span<const float> own =
            hidden.subspan(hidden.size() / outputs * output, hidden.size() / outputs);
        states_[generation.id()].assign(own.begin(), own.end());
    }

    Executor& executor_;
    DraftSampler& draft_sampler_;
    std::map<RequestId, std::vector<float>> states_;
};

}  // namespace

std::unique_ptr<Drafter> make_assistant_drafter(const EngineSetup& setup, DraftSampler& sampler) {
    return std::make_unique<AssistantDrafter>(setup, sampler);
}

}  // namespace taruca
