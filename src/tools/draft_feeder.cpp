#include "tools/draft_feeder.h"

#include <algorithm>
#include <cassert>

namespace taruca {

DraftFeeder::DraftFeeder(Model& model, std::span<const Token> tokens, int chunk, int drafts)
    : model_(&model),
      tokens_(tokens),
      chunk_(chunk),
      drafts_(drafts),
      text_(model, tokens.first(tokens.size() - 1), static_cast<int>(tokens.size())),
      states_(model.plan().passes.size()) {
    assert(states_.size() > 1 && chunk + drafts <= model.capacity().rows);
}

std::vector<float> DraftFeeder::step() {
    // The head is one position ahead of the model.
    const int first_new = text_.position() == 0 ? 0 : text_.position() + 1;
    text_.step({}, chunk_);
    keep_states(0, text_.position());

    std::vector<Token> line(tokens_.begin(), tokens_.begin() + text_.position() + 1);
    std::vector<float> all_logits;
    const int last_pass = static_cast<int>(states_.size()) - 1;
    for (int draft = 1; draft <= drafts_; ++draft) {
        // Each block starts from the states of the one before it, and the last goes on from its own.
        const bool goes_on = draft > last_pass;
        const int end = static_cast<int>(line.size());
        Batch batch{.sequences = {text_.sequence()}, .pass = std::min(draft, last_pass)};
        for (int index = goes_on ? end - 1 : first_new; index < end; ++index) {
            Row& row = batch.rows.emplace_back(text_row(line[index], 0, index, index == end - 1));
            if (index > 0) row.embedding = states_[goes_on ? last_pass : draft - 1][index - 1];
        }
        const std::span<const float> logits = model_->executor().run(batch);
        keep_states(batch.pass, end);
        all_logits.insert(all_logits.end(), logits.begin(), logits.end());
        line.push_back(static_cast<Token>(std::ranges::max_element(logits) - logits.begin()));
    }
    return all_logits;
}

// Those of the last run, which are for the positions just before `end`.
void DraftFeeder::keep_states(int pass, int end) {
    const Plan& plan = model_->plan();
    const int width = plan.width(plan.passes[pass].hidden->value);
    std::span<const float> hidden = model_->executor().hidden();
    states_[pass].resize(end);
    for (auto index = end - std::ssize(hidden) / width; index < end; ++index) {
        states_[pass][index].assign(hidden.begin(), hidden.begin() + width);
        hidden = hidden.subspan(width);
    }
}

}  // namespace taruca
