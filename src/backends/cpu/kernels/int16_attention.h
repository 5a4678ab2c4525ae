#pragma once

#include "backends/cpu/kernels/int16.h"
#include "backends/cpu/kernels/prefetcher.h"
#include "backends/cpu/kernels/segment.h"

// Attention over a cache of 16-bit integers, laid out as pages.h says. Queries are rounded as keys are, and
// so are each query's weights for a segment, once they have taken in the values' scales.
namespace taruca::cpu::TARUCA_ISA {

// e^x for x <= 0, to within 1 part in 10^5, which is finer than a weight's rounding. It is exactly 0 below
// -88.
TARUCA_INLINE Floats quick_exponential(Floats x) {
    constexpr float shift = rounding_constant + 127;
    const Floats power = larger(broadcast(-127), x * 1.44269504F);
    const Floats shifted = power + shift;
    return as<Floats>(as<Words>(shifted) << 23) * polynomial(power - (shifted - shift), 0.0095828558F,
                                                             0.0559064677F, 0.240240988F, 0.693124189F, 1.0F);
}

class Int16Segment : Segment {
public:
    using Segment::Segment;

    void attend() {
        const int runs = (attention.query_count + max_int16_rows - 1) / max_int16_rows;
        const auto pace = [&](int64_t bytes, int columns, int depth) {
            const int advances = runs * larger(columns / max_columns, 1) * (depth / int16_multiple);
            return attention.warm ? 0 : static_cast<int>((bytes + advances - 1) / advances);
        };

        // Values arrive while keys are multiplied, and the next segment's keys after them.
        const int64_t value_bytes = layout.bytes - layout.values_offset;
        prefetcher_ = {attention.pages, layout.values_offset, pace(value_bytes, end() - begin(), depth())};
        for_each_slab<page_positions>(begin(), end(), [&]<int vectors>(int first) { score<vectors>(first); });

        read_value_scales();
        for (int query = 0; query < attention.query_count; ++query) weigh(query);

        prefetcher_ = {attention.pages + segment_pages, 0,
                       pace(layout.values_offset, layout.value_size, end() - begin())};
        for_each_slab<int16_multiple>(0, layout.value_size,
                                      [&]<int vectors>(int first) { add_values<vectors>(first); });
    }

private:
    static constexpr int max_columns = max_int16_vectors * lanes;
    static constexpr int line_bytes = 4 * int16_multiple;
    static constexpr int value_block_bytes = page_positions / 2 * line_bytes;
    // The most that one query's weights may add up to, less what rounding can add.
    static constexpr float max_weight_total = INT32_MAX / max_int16_value - segment_positions;

    int depth() const { return int16_padded(layout.key_size); }

    // Takes as many columns at once as fit the registers, then fewer for what is left.
    template <int multiple, int vectors = max_int16_vectors>
    static void for_each_slab(int first, int end, const auto& action) {
        for (; first + vectors * lanes <= end; first += vectors * lanes)
            action.template operator()<vectors>(first);
        if constexpr (vectors * lanes > multiple) for_each_slab<multiple, vectors / 2>(first, end, action);
    }

    // Where the lines of keys begin that have this position.
    const std::byte* keys_at(int position) const {
        return attention.pages[position / page_positions] + int16_scales_bytes +
               position % page_positions / int16_multiple * (depth() / 2 * line_bytes) +
               position % int16_multiple * 4;
    }

    template <int vectors>
    [[gnu::noinline]] void score(int first_position) {
        const std::byte* keys[vectors];
        const std::byte* scales[vectors];
        TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
            const int position = first_position + vector * lanes;
            keys[vector] = keys_at(position);
            scales[vector] = attention.pages[position / page_positions] + 4 * (position % page_positions);
        }
        const auto* queries = reinterpret_cast<const Int16Query*>(attention.queries);
        PagePrefetcher prefetcher = prefetcher_;
        for_each_run<max_int16_rows>(attention.query_count, [&]<int rows>(int first) TARUCA_INLINE_LAMBDA {
            Int16Sums<rows, vectors> products;
            products.template add<line_bytes>(queries + first, 0, depth(), keys, prefetcher);
            products.finish([&](int row, int vector, Floats product) TARUCA_INLINE_LAMBDA {
                store(scores[first + row] + first_position + vector * lanes,
                      product * load<Floats>(scales[vector]) * queries[first + row].scale);
            });
        });
        prefetcher_ = prefetcher;
    }

    void read_value_scales() {
        for (int page = first_page; page < end_page; ++page) {
            __builtin_memcpy(value_scales_ + page * page_positions,
                             attention.pages[page] + layout.values_offset, int16_scales_bytes);
        }
        for (int position = seen.last + 1; position < end(); ++position) value_scales_[position] = 0;
    }

    // Turns a query's scores into weights. Position i of a page is paired with i + 16, as its values are.
    void weigh(int query) {
        Int16Row<segment_positions>& rounded = weights_[query];
        if (!finish_scores(query)) {
            rounded = {};
            return store(partial(query) + layout.value_size, SoftmaxTotals{-infinity, 0});
        }
        float* const row = scores[query];
        const int first = begin();
        const int last = end();
        Floats largest_lanes[2] = {broadcast(-infinity), broadcast(-infinity)};
        for (int position = first; position < last; position += 2 * lanes) {
            TARUCA_UNROLL for (int part = 0; part < 2; ++part) largest_lanes[part] =
                larger(load<Floats>(row + position + part * lanes), largest_lanes[part]);
        }
        const float largest = largest_lane(larger(largest_lanes[0], largest_lanes[1]));

        SixteenSums sums;
        SixteenSums weight_sums;
        Floats heaviest{};
        for (int position = first; position < last; position += SixteenSums::values) {
            TARUCA_UNROLL for (int part = 0; part < SixteenSums::vectors; ++part) {
                const int index = position + part * lanes;
                const Floats share = quick_exponential(load<Floats>(row + index) - largest);
                const Floats weight = share * load<Floats>(value_scales_ + index);
                store(row + index, weight);
                sums.parts[part] += share;
                weight_sums.parts[part] += weight;
                heaviest = larger(weight, heaviest);
            }
        }
        store(partial(query) + layout.value_size, SoftmaxTotals{largest, sums.total()});

        rounded.scale = larger(larger(1e-36F, largest_lane(heaviest) * (1.0F / (INT16_MAX - 1))),
                               weight_sums.total() * (1 / max_weight_total));
        const Floats factor = broadcast(1 / rounded.scale);
        const auto level = [&](int position) TARUCA_INLINE_LAMBDA {
            return as<Words>(
                multiply_add(load<Floats>(row + position), factor, broadcast(rounding_constant)));
        };
        for (int page = first; page < last; page += page_positions) {
            TARUCA_UNROLL for (int pair = 0; pair < page_positions / 2; pair += lanes) {
                store(rounded.levels + page + 2 * pair,
                      (level(page + pair) & 0xFFFF) | level(page + pair + page_positions / 2) << 16);
            }
        }
    }

    template <int vectors>
    [[gnu::noinline]] void add_values(int first_column) {
        const int64_t offset = layout.values_offset + int16_scales_bytes +
                               first_column / int16_multiple * value_block_bytes +
                               first_column % int16_multiple * 4;
        float* const sums = attention.partials + first_column;
        const int64_t stride = partial_stride();
        PagePrefetcher prefetcher = prefetcher_;
        for_each_run<max_int16_rows>(attention.query_count, [&]<int rows>(int first) TARUCA_INLINE_LAMBDA {
            Int16Sums<rows, vectors> products;
            for (int page = first_page; page < end_page; ++page) {
                const std::byte* values[vectors];
                TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
                    values[vector] = attention.pages[page] + offset +
                                     vector * lanes / int16_multiple * value_block_bytes +
                                     vector * lanes % int16_multiple * 4;
                }
                products.template add<line_bytes>(weights_ + first, page * page_positions, page_positions,
                                                  values, prefetcher);
            }
            products.finish([&](int row, int vector, Floats product) TARUCA_INLINE_LAMBDA {
                store(sums + (first + row) * stride + vector * lanes, product * weights_[first + row].scale);
            });
        });
        prefetcher_ = prefetcher;
    }

    PagePrefetcher prefetcher_;
    alignas(64) float value_scales_[segment_positions];
    Int16Row<segment_positions> weights_[max_segment_queries];
};

}  // namespace taruca::cpu::TARUCA_ISA
