#include "tools/cases/operation_cases.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "backends/cpu/pages.h"
#include "base/units.h"
#include "tools/cases/case_builder.h"

namespace taruca {
namespace {

constexpr int state_pages = 3;  // of each sequence

// Feeds one sequence to a plan, and uses its pages in the most awkward ways that are allowed.
class CaseSequence {
public:
    // Pages are dealt backwards and in turn, so that no sequence's are in order or adjacent.
    CaseSequence(int number, int sequences, int max_pages, int first_row, int source_length)
        : number_(number),
          source_length_(source_length),
          first_row_(first_row),
          lora_scales_(number == 2 ? 0 : 2 - number, 1.5F - number) {
        for (int page = 0; page < max_pages; ++page)
            pages_.push_back((max_pages - 1 - page) * sequences + number);
    }

    int done() const { return done_; }

    void add_rows(Batch& batch, int count, const Plan& plan, std::span<const float> embeddings) {
        for (const PageKind kind : page_kinds) tables_[kind] = pages_;
        std::fill_n(tables_.windowed.begin(),
                    std::max(done_ + 1 - std::max(plan.paging().window, 1), 0) / page_positions, no_page);
        batch.sequences[number_] = {spans_of(tables_), state_, lora_scales_, source_length_};
        for (const int end = done_ + count; done_ < end; ++done_) {
            const int serial = first_row_ + done_;
            Row row =
                text_row(serial < 2 ? serial : serial * serial / 3 % cases::vocabulary, number_, done_, true);
            row.last_visible = std::max(done_, source_length_ - 1);
            row.position = {done_, done_ / 2, done_ % 7};
            if (!embeddings.empty() && serial % 3 == 0)
                row.embedding = embeddings.subspan(serial, 21 + serial % 30);
            // The state moves on to another page now and then, in mid-batch too.
            if (done_ + 1 == end || done_ % 19 == 4)
                state_ = row.saved_state = number_ * state_pages + done_ / 5 % 3;
            batch.rows.push_back(row);
        }
    }

private:
    int number_;
    int source_length_;
    int first_row_;
    int done_ = 0;
    std::vector<float> lora_scales_;  // the sequences use two adapters, one and none
    std::vector<Page> pages_;
    PageTables tables_;
    Page state_ = no_page;
};

}  // namespace

std::vector<OperationCase> operation_cases() {
    cases::Cases all;
    cases::add_matmul_cases(all);
    cases::add_attention_cases(all);
    cases::add_sparse_cases(all);
    cases::add_row_cases(all);
    cases::add_stream_cases(all);
    return all;
}

Standard standard_for(const Plan& plan, TensorType type, const Backend& backend) {
    for (int cache = 0; backend.facts().family == "cpu" && cache < std::ssize(plan.caches); ++cache) {
        if (cpu::PageLayout(plan, type).head_layout(CacheId{cache}).int16)
            return {TensorType::f32, int16_tolerance};
    }
    return {type, operation_tolerance};
}

bool can_run_case(const Plan& plan, const Backend& backend) {
    return std::ranges::all_of(plan.operations,
                               [&](const Operation& operation) { return backend.can_run(plan, operation); });
}

std::vector<float> run_case(const OperationCase& check, const Plan& plan, const Backend& backend, int chunk,
                            bool together) {
    return run_case(check, plan, backend, std::span(&chunk, 1), together);
}

std::vector<float> run_case(const OperationCase& check, const Plan& plan, const Backend& backend,
                            std::span<const int> chunks, bool together) {
    const std::vector<int>& lengths = check.sequence_lengths;
    const int count = static_cast<int>(lengths.size());
    std::vector<int> first_rows(count + 1);
    std::partial_sum(lengths.begin(), lengths.end(), first_rows.begin() + 1);
    const auto max_pages = static_cast<int>(divide_rounding_up(std::ranges::max(lengths), page_positions));
    std::vector<CaseSequence> sequences;
    sequences.reserve(count);
    for (int number = 0; number < count; ++number)
        sequences.emplace_back(number, count, max_pages, first_rows[number], check.source_length);
    std::vector<float> embeddings;
    if (check.given_rows) embeddings = read_floats(RandomTensors().normal({first_rows.back() + 64}, 0, 1));

    const int max_rows =
        std::min(std::max(std::ranges::max(chunks), check.source_length) * count, first_rows.back());
    ByKind<int> pages;
    for (const PageKind kind : page_kinds)
        pages[kind] = (kind == PageKind::state ? state_pages : max_pages) * count;
    const auto executor =
        backend.load(plan, {max_rows, max_rows, pages, plan.caches.empty() ? TensorType::f16 : check.type});
    const int64_t width = plan.width(plan.result());
    const std::optional<Hidden>& hidden = plan.passes.front().hidden;
    std::vector<float> results(first_rows.back() * width * (hidden ? 2 : 1));
    for (int done = 0; done < first_rows.back();) {
        const int chunk = chunks.front();
        if (chunks.size() > 1) chunks = chunks.subspan(1);
        Batch batch{.sequences = std::vector<SequenceView>(count)};
        for (int number = 0; number < count && (together || batch.rows.empty()); ++number) {
            const int own = sequences[number].done();
            const int rows = std::min(std::max(chunk, check.source_length - own), lengths[number] - own);
            sequences[number].add_rows(batch, rows, plan, embeddings);
            done += rows;
        }
        for (Row& row : batch.rows) row.wants_logits = !check.some_rows || row.index % 7 % 3 == 2;
        const auto note = [&](const float* values, bool all_rows, int first_row) {
            for (const Row& row : batch.rows) {
                if (!all_rows && !row.wants_logits) continue;
                std::copy_n(values, width,
                            &results[(first_row + first_rows[row.sequence] + row.index) * width]);
                values += width;
            }
        };
        note(executor->run(batch).data(), false, 0);
        if (hidden) note(executor->hidden().data(), hidden->all_rows, first_rows.back());
    }
    return results;
}

double relative_error(std::span<const float> actual, std::span<const float> expected, int width) {
    double worst = 0;
    for (size_t first = 0; first < expected.size(); first += width) {
        double difference = 0;
        double largest = std::numeric_limits<float>::min();
        for (size_t index = first; index < first + width; ++index) {
            const double own = std::abs(double{actual[index]} - expected[index]);
            if (std::isnan(own)) return std::numeric_limits<double>::infinity();
            difference = std::max(difference, own);
            largest = std::max<double>(largest, std::abs(expected[index]));
        }
        worst = std::max(worst, difference / largest);
    }
    return worst;
}

}  // namespace taruca
