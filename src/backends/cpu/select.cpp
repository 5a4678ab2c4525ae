// Scores are not kept, so the memory does not grow with the context. Entries have a strict order, so the
// choice does not depend on how the threads share them out.
#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "backends/cpu/step.h"

namespace taruca::cpu {
namespace {

constexpr int scored_entries = 16 * page_positions;  // in one task

// The score in the high half and the inverted index in the low, so that a better entry is a larger number.
using Ranked = uint64_t;

Ranked candidate_of(float score, int entry) {
    const auto bits = std::bit_cast<uint32_t>(score);
    const uint32_t ordered = bits >> 31 != 0 ? ~bits : bits | 1U << 31;
    return Ranked{ordered} << 32 | ~static_cast<uint32_t>(entry);
}

// Holds the best that it has been offered, and up to as many others.
class alignas(Arena::alignment) Shortlist {
public:
    void reset(std::span<Ranked> room) {
        room_ = room;
        count_ = 0;
        bar_ = 0;
    }

    void offer(Ranked candidate) {
        if (candidate < bar_) return;
        room_[count_++] = candidate;
        if (count_ == room_.size()) best();
    }

    std::span<Ranked> best() {
        if (const size_t wanted = room_.size() / 2; count_ > wanted) {
            std::ranges::nth_element(room_.first(count_), room_.begin() + wanted - 1, std::greater());
            bar_ = room_[wanted - 1];
            count_ = wanted;
        }
        return room_.first(count_);
    }

private:
    std::span<Ranked> room_;
    size_t count_ = 0;
    Ranked bar_ = 0;
};

void offer_entries(const Step& step, const Select& select, int row, int first, int end, Shortlist& list) {
    const Cache& cache = step.plan.caches[select.cache];
    const Rows queries = step.rows(select.queries);
    const auto keys_of = [&](int entry) {
        return step.cache_head(select.cache, step.batch.page_of(cache.kind, step.batch.rows[row], entry), 0);
    };
    std::array<float, page_positions> scores;
    for (; first < end; first += page_positions) {
        step.workspace.kernels.score_page(
            {.layout = step.layout.head_layout(select.cache),
             .keys = keys_of(first),
             .upcoming = keys_of(std::min(first + page_positions, end - 1)),
             .queries = queries[row],
             .weights = select.weights ? step.rows(*select.weights)[row] : nullptr,
             .heads = queries.width / cache.key_size,
             .scores = scores.data()});
        for (int entry = first; entry < std::min(first + page_positions, end); ++entry)
            list.offer(candidate_of(scores[entry - first], entry));
    }
}

void write_choices(Shortlist& list, std::span<float> choices) {
    std::ranges::transform(list.best(), choices.begin(),
                           [](Ranked one) { return static_cast<float>(~static_cast<uint32_t>(one)); });
    std::ranges::sort(choices);
}

}  // namespace

int64_t scratch_bytes(const Sizes& sizes, const Select& select) {
    return Arena::bytes_for<Shortlist>(sizes.threads) +
           Arena::bytes_for<Ranked>(int64_t{2} * sizes.threads * sizes.plan.width(select.choices));
}

void run(Step& step, const Select& select) {
    ThreadPool& pool = step.workspace.pool;
    const Rows choices = step.rows(select.choices);
    const size_t room = 2 * choices.width;
    const std::span<Shortlist> lists = step.workspace.scratch.make<Shortlist>(pool.size());
    Ranked* const candidates = step.workspace.scratch.take<Ranked>(pool.size() * room);
    const auto reset = [&](int thread) { lists[thread].reset({candidates + thread * room, room}); };

    // `offer_all` fills a shortlist from so many entries, and returns it.
    const auto choose = [&](int row, const auto& offer_all) {
        const int count = step.plan.visible(select.cache, step.batch.rows[row]).size();
        if (count > choices.width) return write_choices(offer_all(count), choices.whole(row));
        std::iota(choices[row], choices[row] + count, 0.0F);
        std::fill(choices[row] + count, choices[row + 1], -1.0F);
    };
    if (choices.count >= 2 * pool.size()) {
        return pool.for_each(choices.count, [&](int64_t task, int thread) {
            const auto row = static_cast<int>(task);
            choose(row, [&](int count) -> Shortlist& {
                reset(thread);
                offer_entries(step, select, row, 0, count, lists[thread]);
                return lists[thread];
            });
        });
    }
    // With too few rows to fill the threads, as in decoding, they share out each row's entries.
    for (int row = 0; row < choices.count; ++row) {
        choose(row, [&](int count) -> Shortlist& {
            for (int thread = 0; thread < pool.size(); ++thread) reset(thread);
            pool.for_each(divide_rounding_up(count, scored_entries), [&](int64_t task, int thread) {
                const auto first = static_cast<int>(task * scored_entries);
                offer_entries(step, select, row, first, std::min(first + scored_entries, count),
                              lists[thread]);
            });
            for (Shortlist& other : lists.subspan(1)) {
                for (const Ranked candidate : other.best()) lists[0].offer(candidate);
            }
            return lists[0];
        });
    }
}

}  // namespace taruca::cpu
