#pragma once

#include "backends/cpu/kernels/float_attention.h"

// An indexer's scores, and attention over entries that may lie anywhere.
namespace taruca::cpu::TARUCA_ISA {

inline void score_page(const PageScores& given) {
    const PageScores page = given;
    const int size = page.layout.key_size;
    const TensorType type = page.layout.type;
    alignas(64) float unpacked[page_positions * max_head_size];
    if (type == TensorType::q8_0) unpack_keys<TensorType::q8_0>(page.keys, size, unpacked);
    if (type == TensorType::q4_0) unpack_keys<TensorType::q4_0>(page.keys, size, unpacked);
    const bool is_stored = type == TensorType::f16 || type == TensorType::f32;
    const auto multiply = type == TensorType::f16 ? multiply_floats<TensorType::f16, Order::rows>
                                                  : multiply_floats<TensorType::f32, Order::rows>;

    constexpr int vectors = page_positions / lanes;
    Floats sums[vectors] = {};
    alignas(64) float products[max_segment_queries][page_positions];
    for (int first = 0; first < page.heads; first += max_segment_queries) {
        const int heads = smaller(page.heads - first, max_segment_queries);
        multiply({.left = page.queries + first * size,
                  .left_stride = size,
                  .right = is_stored ? page.keys : reinterpret_cast<const std::byte*>(unpacked),
                  .rows = heads,
                  .depth = size,
                  .width = page_positions,
                  .sums = products[0],
                  .sums_stride = page_positions,
                  .from_zero = true,
                  .upcoming = page.upcoming});
        for (int head = 0; head < heads; ++head) {
            const Floats weight = broadcast(page.weights != nullptr ? page.weights[first + head] : 1);
            TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector) {
                const Floats product = load<Floats>(products[head] + vector * lanes);
                sums[vector] = multiply_add(larger(Floats{}, product), weight, sums[vector]);
            }
        }
    }
    TARUCA_UNROLL for (int vector = 0; vector < vectors; ++vector)
        store(page.scores + vector * lanes, sums[vector]);
}

// Entries are unpacked so many at a time, while the next ones are on their way from memory.
constexpr int unpacked_entries = 4 * max_float_rows;

// The keys or values of up to unpacked_entries from `first` on, as [entries][size] floats.
template <TensorType type>
void unpack_entries(const GatheredAttention& attention, int first, int64_t offset, int size, float* floats) {
    constexpr int block_values = type_info(type).block_values;
    constexpr int block_bytes = type_info(type).block_bytes;
    const int bytes = size / block_values * block_bytes;
    const int count = attention.entry_count;
    for (int entry = first; entry < smaller(first + unpacked_entries, count); ++entry, floats += size) {
        const std::byte* upcoming = attention.entries[smaller(entry + unpacked_entries, count - 1)] + offset;
        for (int byte = 0; byte < bytes; byte += cache_line_bytes) __builtin_prefetch(upcoming + byte, 0, 2);
        const std::byte* stored = attention.entries[entry] + offset;
        if constexpr (block_values > 1) {
            unpack_values<type>(stored, size, floats);
        } else {
            for (int index = 0; index < size; index += lanes)
                store(floats + index, load_floats<type>(stored + index * block_bytes));
        }
    }
}

// In the scores a lane is a query, so keys need no transposing.
inline void attend_gathered(const GatheredAttention& attention) {
    const HeadLayout layout = attention.layout;
    const auto unpack = layout.type == TensorType::f16    ? unpack_entries<TensorType::f16>
                        : layout.type == TensorType::f32  ? unpack_entries<TensorType::f32>
                        : layout.type == TensorType::q8_0 ? unpack_entries<TensorType::q8_0>
                                                          : unpack_entries<TensorType::q4_0>;
    const int count = attention.entry_count;
    const int key_size =
        (layout.key_size + value_size_multiple - 1) / value_size_multiple * value_size_multiple;
    const int64_t partial_stride = layout.value_size + partial_tail;
    alignas(64) float unpacked[unpacked_entries * max_head_size];
    alignas(64) float scores[unpacked_entries][max_gathered_queries];
    alignas(64) float weights[max_gathered_queries][segment_positions];

    const auto* queries = reinterpret_cast<const std::byte*>(attention.queries);
    for (int first = 0; first < count; first += unpacked_entries) {
        const int entries = smaller(count - first, unpacked_entries);
        unpack(attention, first, 0, key_size, unpacked);
        multiply_floats<TensorType::f32, Order::rows>({.left = unpacked,
                                                       .left_stride = key_size,
                                                       .right = queries,
                                                       .rows = entries,
                                                       .depth = layout.key_size,
                                                       .width = max_gathered_queries,
                                                       .sums = scores[0],
                                                       .sums_stride = max_gathered_queries,
                                                       .from_zero = true,
                                                       .upcoming = queries});
        for (int query = 0; query < attention.query_count; ++query) {
            for (int entry = 0; entry < entries; ++entry)
                weights[query][first + entry] = scores[entry][query];
        }
    }
    for (int query = 0; query < attention.query_count; ++query)
        store(attention.partials + query * partial_stride + layout.value_size,
              exponentiate(weights[query], count));

    const auto* values = reinterpret_cast<const std::byte*>(unpacked);
    for (int first = 0; first < count; first += unpacked_entries) {
        unpack(attention, first, layout.values_offset, layout.value_size, unpacked);
        multiply_floats<TensorType::f32, Order::rows>({.left = &weights[0][first],
                                                       .left_stride = segment_positions,
                                                       .right = values,
                                                       .rows = attention.query_count,
                                                       .depth = smaller(count - first, unpacked_entries),
                                                       .width = layout.value_size,
                                                       .sums = attention.partials,
                                                       .sums_stride = partial_stride,
                                                       .from_zero = first == 0,
                                                       .upcoming = values});
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
