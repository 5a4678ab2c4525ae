#include "engine/sequence.h"

#include <algorithm>
#include <utility>

namespace taruca {

Sequence::Sequence(std::vector<Token> text, std::vector<EmbeddingSpan> given,
                   std::vector<float> adapter_strengths)
    : tokens(std::move(text)),
      embeddings(std::move(given)),
      strengths(std::move(adapter_strengths)),
      keys(tokens, embeddings, strengths) {}

Row Sequence::row(int index, int number) const {
    Row row = text_row(token(index), number, index, index >= first_output());
    const auto span = std::ranges::upper_bound(embeddings, index, {}, &EmbeddingSpan::end);
    if (span != embeddings.end() && span->start <= index) {
        row.token = -1;
        row.embedding = span->row(index);
    }
    return row;
}

SequenceView Sequence::view() const {
    return {tables.full, tables.windowed, tables.state.empty() ? no_page : tables.state.front(), strengths};
}

void Part::add_rows(Batch& batch, int from, int to) const {
    SequenceView view = sequence->view();
    const size_t first_row = batch.rows.size();
    for (int index = from; index < to; ++index) {
        batch.rows.push_back(sequence->row(index, static_cast<int>(batch.sequences.size())));
    }
    for (const auto& [length, page] : saves) {
        if (length == from) view.state = page;
        if (length > from && length <= to) batch.rows[first_row + length - 1 - from].saved_state = page;
    }
    batch.sequences.push_back(view);
}

}  // namespace taruca
