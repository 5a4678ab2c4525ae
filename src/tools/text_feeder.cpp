#include "tools/text_feeder.h"

#include <algorithm>
#include <cassert>
#include <numeric>

#include "base/units.h"

namespace taruca {

TextFeeder::TextFeeder(Model& model, std::span<const Token> tokens, int first_output)
    : model_(&model),
      tokens_(tokens),
      first_output_(first_output),
      pages_(divide_rounding_up(model.context_length(), page_positions)) {
    assert(std::ssize(tokens) <= model.context_length());
    std::iota(pages_.begin(), pages_.end(), 0);
    // A ring: there are enough of these for a window and a step.
    const int ring = std::max(model.capacity().pages.windowed, 1);
    for (const Page page : pages_) window_pages_.push_back(page % ring);
}

SequenceView TextFeeder::sequence() const {
    return {pages_, window_pages_, position_ == 0 ? no_page : 0, model_->default_strengths()};
}

std::span<const float> TextFeeder::step(const std::function<void(Row&)>& change, int most_rows) {
    assert(!done());
    const Capacity& capacity = model_->capacity();
    Batch batch{.sequences = {sequence()}};
    int outputs = 0;
    while (!done() && std::ssize(batch.rows) < std::min(most_rows, capacity.rows) &&
           outputs < capacity.output_rows) {
        const bool wants_logits = position_ >= first_output_;
        batch.rows.push_back(text_row(tokens_[position_], 0, position_, wants_logits));
        if (change) change(batch.rows.back());
        if (wants_logits) ++outputs;
        ++position_;
    }
    batch.rows.back().saved_state = 0;
    return model_->executor().run(batch);
}

}  // namespace taruca
