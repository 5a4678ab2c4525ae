#pragma once

#include "backends/cpu/kernels/activations.h"

// What attention over one segment of one cache head does whatever the cache's format. All its queries form
// one small matmul, so keys and values are read once. A position that a query does not see adds exactly zero,
// if its value is finite.
namespace taruca::cpu::TARUCA_ISA {

inline void add_distances(DistanceTerms terms, float* scores, int begin, int end) {
    for (int position = begin; terms.slope != 0 && position < end; position += lanes) {
        const Floats distance = absolute(to_floats(lane_numbers() + (position - terms.position)));
        store(scores + position, load<Floats>(scores + position) - distance * terms.slope);
    }
    for (int position = begin; terms.biases != nullptr && position < end; ++position) {
        scores[position] +=
            terms.biases[larger(-terms.reach, smaller(position - terms.position, terms.reach))];
    }
}

struct Segment {
    explicit Segment(const SegmentAttention& given) : attention(given), layout(given.layout) {
        for (int query = 0; query < attention.query_count; ++query) {
            const Visible own = visible_to(query);
            if (own.first <= own.last) seen = {smaller(seen.first, own.first), larger(seen.last, own.last)};
        }
        first_page = seen.first / page_positions;
        end_page = (seen.last + page_positions) / page_positions;
    }

    int begin() const { return first_page * page_positions; }
    int end() const { return end_page * page_positions; }
    int partial_stride() const { return layout.value_size + partial_tail; }
    float* partial(int query) const { return attention.partials + query * partial_stride(); }

    Visible visible_to(int query) const {
        const Visible visible = attention.visible[query];
        return {larger(visible.first, 0), smaller(visible.last, segment_positions - 1)};
    }

    // Makes a query's scores ready for the softmax. False if it sees nothing here.
    bool finish_scores(int query) {
        const Visible own = visible_to(query);
        if (own.first > own.last) return false;
        float* const row = scores[query];
        if (attention.soft_cap != 0) soft_cap(row + begin(), attention.soft_cap, end() - begin());
        if (attention.distances != nullptr) add_distances(attention.distances[query], row, begin(), end());
        for (int position = begin(); position < own.first; ++position) row[position] = -infinity;
        for (int position = own.last + 1; position < end(); ++position) row[position] = -infinity;
        return true;
    }

    const SegmentAttention& attention;
    HeadLayout layout;
    Visible seen{segment_positions, -1};  // by any query. Later positions may hold anything, even NaN
    int first_page;
    int end_page;
    alignas(64) float scores[max_segment_queries][segment_positions];
};

inline void merge_partial(const float* later, int value_size, float* earlier) {
    const auto added = load<SoftmaxTotals>(later + value_size);
    const auto held = load<SoftmaxTotals>(earlier + value_size);
    if (added.sum == 0) return;
    if (held.sum == 0) {
        __builtin_memcpy(earlier, later, value_size * sizeof(float) + sizeof added);
        return;
    }
    // The larger one's factor is exactly 1.
    const Floats smaller_factor = exponential(-absolute(broadcast(held.largest - added.largest)));
    const bool held_is_larger = held.largest > added.largest;
    const Floats keep = held_is_larger ? broadcast(1) : smaller_factor;
    const Floats take = held_is_larger ? smaller_factor : broadcast(1);
    for (int first = 0; first < value_size; first += lanes) {
        store(earlier + first,
              multiply_add(load<Floats>(later + first), take, load<Floats>(earlier + first) * keep));
    }
    store(earlier + value_size,
          SoftmaxTotals{larger(held.largest, added.largest), held.sum * keep[0] + added.sum * take[0]});
}

}  // namespace taruca::cpu::TARUCA_ISA
