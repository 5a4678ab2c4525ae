#include "engine/scheduler.h"

#include <algorithm>
#include <cassert>

#include "base/units.h"

namespace taruca {
namespace {

int missing_pages(const Sequence& sequence) {
    return static_cast<int>(divide_rounding_up(std::ssize(sequence.tokens), page_positions) -
                            std::ssize(sequence.pages));
}

}  // namespace

Scheduler::Scheduler(const Capacity& capacity)
    : rows_(capacity.rows),
      most_running_(std::min(capacity.rows, capacity.output_rows)),
      pool_(capacity.pages.full) {}

void Scheduler::remove(Sequence& sequence) {
    if (!sequence.pages.empty()) {
        release_pages(sequence);
        --running_;
    }
    std::erase(queue_, &sequence);
}

const Step& Scheduler::schedule(int prompt_rows) {
    assert(prompt_rows > 0);
    step_.copies.clear();
    step_.batch.rows.clear();
    step_.batch.sequences.clear();
    step_.sequences.clear();

    for (int index = 0; index < running_; ++index) {
        Sequence& sequence = *queue_[index];
        if (sequence.pending() == 1 && make_room_for_next_token(sequence)) add_rows(sequence, 1);
    }

    int rows_left = std::min(prompt_rows, rows_ - static_cast<int>(step_.batch.rows.size()));
    for (int index = 0; index < std::ssize(queue_) && rows_left > 0; ++index) {
        Sequence& sequence = *queue_[index];
        if (index < running_ && sequence.pending() == 1) continue;
        if (index == running_ && !start(sequence)) break;
        const int count = std::min(sequence.pending(), rows_left);
        add_rows(sequence, count);
        rows_left -= count;
    }
    assert(queue_.empty() || !step_.batch.rows.empty());
    return step_;
}

void Scheduler::account() {
    for (const Row& row : step_.batch.rows) ++step_.sequences[row.sequence]->computed;
    const std::vector<Row>& rows = step_.batch.rows;
    for (size_t first = 0; first < rows.size();) {
        Sequence& sequence = *step_.sequences[rows[first].sequence];
        const int count = sequence.computed - rows[first].index;
        // Others can use a prompt at once. A reply is offered page by page, to keep its steps cheap.
        if (count > 1 || sequence.computed % page_positions == 0) cache(sequence);
        first += count;
    }
}

void Scheduler::clear_cache() {
    while (tree_.evict()) {
    }
}

// Takes pages for all of the sequence's tokens, or none, so that a prompt never stalls half-way.
bool Scheduler::start(Sequence& sequence) {
    if (running_ == most_running_) return false;
    // The last token is always computed, for its logits.
    const PrefixTree::Match match = tree_.find(std::span(sequence.tokens).first(sequence.tokens.size() - 1));
    sequence.pages.assign(match.pages.begin(), match.pages.begin() + match.length / page_positions);
    for (const Page page : sequence.pages) pool_.retain(page);
    if (missing_pages(sequence) > pool_.available_count()) {
        release_pages(sequence);
        return false;
    }
    if (match.length % page_positions != 0) {
        // If this evicts the very page to be copied, its contents are still there.
        const PageCopy copy{match.pages.back(), allocate()};
        if (copy.from != copy.to) step_.copies.push_back(copy);
        sequence.pages.push_back(copy.to);
    }
    while (missing_pages(sequence) > 0) sequence.pages.push_back(allocate());
    sequence.computed = match.length;
    if (!sequence.reused) sequence.reused = match.length;
    ++running_;
    return true;
}

// False if the sequence itself had to be paused.
bool Scheduler::make_room_for_next_token(Sequence& sequence) {
    if (missing_pages(sequence) == 0) return true;
    while (pool_.available_count() == 0) {
        Sequence& latest = *queue_[--running_];
        release_pages(latest);
        ++latest.pauses;
        if (&latest == &sequence) return false;
    }
    sequence.pages.push_back(allocate());
    return true;
}

void Scheduler::release_pages(Sequence& sequence) {
    cache(sequence);
    for (const Page page : sequence.pages) pool_.release(page);
    sequence.pages.clear();
    sequence.computed = 0;
}

void Scheduler::add_rows(Sequence& sequence, int count) {
    const auto number = static_cast<int>(step_.sequences.size());
    for (int index = sequence.computed; index < sequence.computed + count; ++index) {
        const bool last = index + 1 == std::ssize(sequence.tokens);
        step_.batch.rows.push_back(text_row(sequence.tokens[index], number, index, last));
    }
    step_.batch.sequences.push_back({sequence.pages, sequence.pages});
    step_.sequences.push_back(&sequence);
}

void Scheduler::cache(Sequence& sequence) {
    tree_.insert(std::span(sequence.tokens).first(sequence.computed), sequence.pages);
}

Page Scheduler::allocate() {
    if (pool_.free_count() == 0) tree_.evict();
    return pool_.allocate();
}

}  // namespace taruca
