#include "engine/speculative/mtp_drafter.h"

#include <map>

// The row of a head's block at index p takes token p, and the hidden state at p - 1 of the pass before it:
// the model's, for the first block. It predicts token p + 1. Step k of a draft takes block k, and once the
// blocks run out the last one goes on from its own hidden states.
//
// A block's rows are written as late as can be: when a draft needs them, or their page is about to be shared.
// So the update after a verification is one run with the next draft's first step, and a head that is not
// being used costs one run for each page.
namespace taruca {
namespace {

// How far one pass has come in a text, and those of its hidden states that the next pass has yet to take.
struct Trail {
    int end = 0;
    std::map<int, std::vector<float>> hidden;  // by index

    void cut(int length) {
        end = std::min(end, length);
        hidden.erase(hidden.lower_bound(end), hidden.end());
    }
};

class MtpDrafter : public Drafter {
public:
    MtpDrafter(const EngineSetup& setup, DraftSampler& sampler)
        : model_(setup.model),
          all_rows_(setup.speculation.mtp_hidden_for_all_rows),
          blocks_(static_cast<int>(all_rows_.size())),
          hides_first_row_(setup.speculation.kind == Speculation::eagle3),
          draft_sampler_(sampler) {}

    Work draft(std::span<Part> parts, int /*backlog_rows*/) override {
        work_ = {};
        for (int step = 0;; ++step) {
            const int pass = std::min(step + 1, blocks_);
            for (const Part& part : parts) {
                if (!draft_sampler_.goes_on(part)) continue;
                if (step == 0) resume(part);
                add_rows(part, pass, part.end() + step, true);
            }
            if (batch_.rows.empty()) return work_;
            run(pass);
        }
    }

    void observe(std::span<const Part> parts, const Batch& /*batch*/) override {
        keep_hidden(parts);
        for (int pass = 1; pass <= blocks_; ++pass) {
            for (const Part& part : parts) {
                const int length = part.first + part.kept;
                const bool shared_soon = part.count > 1 ||
                                         length / page_positions > part.first / page_positions ||
                                         Generation::of(part).has_ended();
                if (shared_soon) add_rows(part, pass, length, false);
            }
            run(pass);
        }
    }

    void forget(RequestId id) override {
        trails_.erase(id);
        batch_ = {};  // which a failed run leaves
        owners_.clear();
    }

private:
    std::vector<Trail>& trails_of(const Sequence& sequence) {
        return trails_.try_emplace(static_cast<const Generation&>(sequence).id(), blocks_ + 1).first->second;
    }

    // The cache holds no hidden states. Unless the sequence overlaps its cached prefix, the first row after
    // that starts from zeros, as row 0 does.
    void resume(const Part& part) {
        std::vector<Trail>& trails = trails_of(*part.sequence);
        const int written = std::max(part.first, part.sequence->cached);
        if (trails.front().end == part.first || trails.front().end == written) return;
        std::ranges::fill(trails, Trail{written});
        trails.front().end = part.first;
    }

    void keep_hidden(std::span<const Part> parts) {
        std::span<const float> hidden = model_.executor->hidden();
        size_t rows = 0;
        for (const Part& part : parts) rows += part.count + part.sequence->draft.size();
        const size_t width = hidden.size() / rows;
        for (const Part& part : parts) {
            resume(part);
            std::vector<Trail>& trails = trails_of(*part.sequence);
            // Drafted rows were made from drafted hidden states, even if their tokens were right.
            for (Trail& trail : trails) trail.cut(part.end());
            for (int row = 0; row < part.kept; ++row) {
                const auto values = hidden.subspan(row * width, width);
                trails.front().hidden[part.first + row].assign(values.begin(), values.end());
            }
            trails.front().end = part.first + part.kept;
            hidden = hidden.subspan((part.count + part.sequence->draft.size()) * width);
        }
    }

    // All that the pass has not written, up to `end`.
    void add_rows(const Part& part, int pass, int end, bool drafts) {
        Sequence& sequence = *part.sequence;
        std::vector<Trail>& trails = trails_of(sequence);
        for (int& index = trails[pass].end; index < end; ++index) {
            if (std::ssize(batch_.rows) == model_.layout.capacity.rows) run(pass);
            if (owners_.empty() || owners_.back() != &sequence) {
                owners_.push_back(&sequence);
                batch_.sequences.push_back(sequence.view());
                if (hides_first_row_) batch_.sequences.back().source_length = 1;
            }
            Row row = text_row(sequence.token(index), static_cast<int>(owners_.size()) - 1, index,
                               drafts && index + 1 == end);
            row.position = sequence.row(index, 0).position;
            const Trail& source = index > trails[pass - 1].end ? trails[pass] : trails[pass - 1];
            if (const auto found = source.hidden.find(index - 1); found != source.hidden.end()) {
                row.embedding = found->second;
            }
            batch_.rows.push_back(row);
        }
    }

    void run(int pass) {
        if (batch_.rows.empty()) return;
        batch_.pass = pass;
        std::span<const float> logits = model_.executor->run(batch_);
        std::span<const float> hidden = model_.executor->hidden();
        const bool all_rows = all_rows_[pass - 1];
        const size_t given = all_rows ? batch_.rows.size() : logits.size() / draft_sampler_.width();
        const size_t width = given == 0 ? 0 : hidden.size() / given;
        for (const Row& row : batch_.rows) {
            std::vector<Trail>& trails = trails_of(*owners_[row.sequence]);
            if (all_rows || row.wants_logits) {
                // No later row takes those of the last pass, but for a draft's.
                if (pass == blocks_) trails[pass].hidden.clear();
                trails[pass].hidden[row.index].assign(hidden.begin(), hidden.begin() + width);
                hidden = hidden.subspan(width);
            }
            // A drafted row will be written again.
            if (row.index < owners_[row.sequence]->size()) trails[pass - 1].hidden.erase(row.index - 1);
            if (!row.wants_logits) continue;
            draft_sampler_.sample(static_cast<Generation&>(*owners_[row.sequence]),
                                  logits.first(draft_sampler_.width()));
            logits = logits.subspan(draft_sampler_.width());
        }
        ++work_.runs;
        work_.rows += static_cast<int>(batch_.rows.size());
        batch_.rows.clear();
        batch_.sequences.clear();
        owners_.clear();
    }

    Runnable model_;
    std::vector<bool> all_rows_;
    int blocks_;
    bool hides_first_row_;  // EAGLE was trained without one
    DraftSampler& draft_sampler_;
    std::map<RequestId, std::vector<Trail>> trails_;  // by pass
    Batch batch_;
    std::vector<Sequence*> owners_;  // by Row::sequence
    Work work_;
};

}  // namespace

std::unique_ptr<Drafter> make_mtp_drafter(const EngineSetup& setup, DraftSampler& sampler) {
    return std::make_unique<MtpDrafter>(setup, sampler);
}

}  // namespace taruca
