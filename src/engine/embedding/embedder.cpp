#include "engine/embedding/embedder.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <utility>

#include "runtime/model.h"
#include "runtime/page_counts.h"

namespace taruca {
namespace {

bool is_pooled(Pooling pooling, int index, int length) {
    if (pooling == Pooling::first) return index == 0;
    return pooling != Pooling::last || index == length - 1;
}

}  // namespace

int embedding_width(const Placement& placement) {
    return placement.embedding.value().ranks ? 1 : placement.plan.width(placement.plan.passes.back().result);
}

void finish_vectors(std::vector<float>& values, int width, int dimensions, bool normalize) {
    size_t kept = 0;
    for (size_t start = 0; start < values.size(); start += width) {
        const std::span<const float> vector = std::span(values).subspan(start, dimensions);
        double squares = 0;
        for (const double value : vector) squares += value * value;
        if (!std::isfinite(squares))
            fail(ErrorKind::internal,
                 "the model gave a value that is not a number; its weights may be damaged");
        const double length = normalize && squares > 0 ? std::sqrt(squares) : 1;
        for (const double value : vector) values[kept++] = static_cast<float>(value / length);
    }
    values.resize(kept);
}

float probability_of(float logit) {
    return static_cast<float>(1 / (1 + std::exp(-double{logit})));
}

Embedder::Embedder(Model& model)
    : model_(model),
      task_(model.placement().embedding.value()),
      step_rows_(model.footprint().device ? model.capacity().rows : model.placement().options.rows) {}

bool Embedder::add(const EmbeddingInput& input, std::span<const float> lora_scales) {
    const int length = static_cast<int>(input.tokens.size());
    assert(length > 0 && length <= model_.context_length());
    const Capacity& capacity = model_.capacity();
    const Paging paging = model_.plan().paging();
    ByKind<int> wanted;
    for (const PageKind kind : page_kinds) wanted[kind] = paging.pages_for(kind, length);
    // Windowed pages are a ring, with room for a window and a step.
    wanted.windowed = std::min(wanted.windowed, static_cast<int>(pages_for_window(paging.window)) +
                                                    paging.pages_for(PageKind::windowed, capacity.rows));
    wanted.state = 1;
    const auto is_short_of = [&](PageKind kind) {
        return model_.footprint().page[kind] > 0 && pages_[kind] + wanted[kind] > capacity.pages[kind];
    };
    if (!texts_.empty() && (rows_ + length > step_rows_ || std::ranges::any_of(page_kinds, is_short_of)))
        return false;

    texts_.push_back({&input, lora_scales, paging.tables_in_order(length, wanted.windowed, pages_)});
    for (const PageKind kind : page_kinds) {
        pages_[kind] += wanted[kind];
        touched_[kind] = std::max(touched_[kind], pages_[kind]);
    }
    rows_ += length;
    return true;
}

uint64_t Embedder::touched_bytes() const {
    uint64_t bytes = 0;
    for (const PageKind kind : page_kinds) bytes += model_.footprint().page[kind] * touched_[kind];
    return bytes;
}

std::vector<std::vector<float>> Embedder::run(const std::stop_token& stop) {
    std::vector<Text> texts = std::exchange(texts_, {});
    const int rows = std::exchange(rows_, 0);
    pages_ = {};
    const int max_rows = task_.bidirectional ? rows : step_rows_;
    for (int first = 0; first < rows; first += max_rows) {
        if (stop.stop_requested()) return {};
        run_step(texts, first, max_rows);
    }
    for (Text& text : texts) {
        const auto count = static_cast<double>(text.input->tokens.size());
        for (const double sum : text.sums) text.result.push_back(static_cast<float>(sum / count));
    }
    if (model_.plan().passes.size() > 1) run_head(texts);

    std::vector<std::vector<float>> results;
    results.reserve(texts.size());
    for (Text& text : texts) {
        std::vector<float>& values = text.result;
        if (task_.ranks && values.size() == 2)
            values = {values[task_.relevant_label] - values[1 - task_.relevant_label]};
        results.push_back(std::move(values));
    }
    return results;
}

// `first` is 0, except in the later steps of a text that is alone.
void Embedder::run_step(std::span<Text> texts, int first, int max_rows) {
    Batch batch;
    for (int sequence = 0; const Text& text : texts) {
        const EmbeddingInput& input = *text.input;
        const int length = static_cast<int>(input.tokens.size());
        for (int index = first; index < std::min(length, first + max_rows); ++index) {
            Row row = text_row(input.tokens[index], sequence, index, is_pooled(task_.pooling, index, length));
            row.text_length = length;
            if (task_.bidirectional) row.last_visible = length - 1;
            if (task_.token_types > 0) row.position[1] = input.types.empty() ? 0 : input.types[index];
            batch.rows.push_back(row);
        }
        if (!model_.plan().states.empty()) batch.rows.back().saved_state = sequence;
        batch.sequences.push_back({spans_of(text.tables), first == 0 ? no_page : sequence, text.lora_scales});
        ++sequence;
    }

    std::span<const float> states = model_.executor().run(batch);
    const int width = model_.plan().width(model_.plan().result());
    for (const Row& row : batch.rows) {
        if (!row.wants_logits) continue;
        Text& text = texts[row.sequence];
        if (task_.pooling == Pooling::mean) {
            text.sums.resize(width);
            for (int column = 0; column < width; ++column) text.sums[column] += states[column];
        } else {
            text.result.insert(text.result.end(), states.begin(), states.begin() + width);
        }
        states = states.subspan(width);
    }
}

void Embedder::run_head(std::span<Text> texts) {
    const Plan& plan = model_.plan();
    const size_t width = plan.width(plan.result());
    const size_t head_width = plan.width(plan.passes.back().result);
    std::vector<std::vector<float>> pooled;
    std::vector<Row> rows;
    Batch batch{.pass = 1};
    for (int sequence = 0; Text & text : texts) {
        const std::span<const float> states = pooled.emplace_back(std::exchange(text.result, {}));
        for (size_t index = 0; index < states.size() / width; ++index) {
            rows.push_back(text_row(-1, sequence, static_cast<int>(index), true));
            rows.back().embedding = states.subspan(index * width, width);
        }
        batch.sequences.push_back({spans_of(text.tables), no_page, text.lora_scales});
        ++sequence;
    }
    const int64_t max_rows = model_.capacity().output_rows;
    for (int64_t first = 0; first < std::ssize(rows); first += max_rows) {
        batch.rows.assign(rows.begin() + first,
                          rows.begin() + std::min<int64_t>(first + max_rows, std::ssize(rows)));
        std::span<const float> values = model_.executor().run(batch);
        for (const Row& row : batch.rows) {
            std::vector<float>& result = texts[row.sequence].result;
            result.insert(result.end(), values.begin(), values.begin() + head_width);
            values = values.subspan(head_width);
        }
    }
}

}  // namespace taruca
