#include "tools/text_feeder.h"

#include <cassert>
#include <numeric>

#include "base/units.h"

namespace taruca {

TextFeeder::TextFeeder(Model& model, std::span<const Token> tokens, int first_output)
    : model_(&model),
      tokens_(tokens),
      first_output_(first_output),
      pages_(divide_rounding_up(std::ssize(tokens), page_positions)) {
    assert(std::ssize(tokens) <= model.context_length());
    std::iota(pages_.begin(), pages_.end(), 0);
}

std::span<const float> TextFeeder::step() {
    assert(!done());
    const Capacity& capacity = model_->capacity();
    Batch batch{.page_tables = {pages_}};
    int outputs = 0;
    while (!done() && std::ssize(batch.rows) < capacity.rows && outputs < capacity.output_rows) {
        const bool wants_logits = position_ >= first_output_;
        batch.rows.push_back(text_row(tokens_[position_], 0, position_, wants_logits));
        if (wants_logits) ++outputs;
        ++position_;
    }
    return model_->executor().run(batch);
}

}  // namespace taruca
