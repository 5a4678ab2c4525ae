#pragma once

#include "backends/cpu/kernels/float_matmul.h"
#include "backends/cpu/kernels/rows.h"
#include "backends/cpu/kernels/segment.h"

// Attention in floats, over a cache of floats or of quantized blocks.
namespace taruca::cpu::TARUCA_ISA {

constexpr int cache_block_values = 32;  // of a quantized cache

// `bytes` holds one byte of a q8_0 or q4_0 block in each lane. Part 1 of a q4_0 byte is 16 values later.
template <TensorType type>
TARUCA_INLINE Floats cache_levels(Words bytes, int part) {
    if (type == TensorType::q8_0) return to_floats(as<Words>(as<SignedWords>(bytes << 24) >> 24));
    return to_floats((part == 0 ? bytes & 0xF : bytes >> 4) - 8);
}

// From [blocks]{scales[positions], bytes[block's bytes][positions]} to floats, [size][positions].
template <TensorType type>
TARUCA_INLINE void unpack_keys(const std::byte* keys, int size, float* floats) {
    constexpr int bytes = type_info(type).block_bytes - 2;
    for (int first = 0; first < size; first += cache_block_values, keys += (2 + bytes) * page_positions) {
        for (int position = 0; position < page_positions; position += lanes) {
            const Floats scales = load_halves(keys + 2 * position);
            TARUCA_UNROLL for (int byte = 0; byte < bytes; ++byte) {
                const Words stored = load_bytes(keys + (2 + byte) * page_positions + position);
                TARUCA_UNROLL for (int part = 0; part * bytes < cache_block_values; ++part) {
                    store(floats + (first + part * bytes + byte) * page_positions + position,
                          cache_levels<type>(stored, part) * scales);
                }
            }
        }
    }
}

// From ordinary blocks to floats.
template <TensorType type>
TARUCA_INLINE void unpack_values(const std::byte* block, int count, float* floats) {
    constexpr int bytes = type_info(type).block_bytes - 2;
    for (int first = 0; first < count; first += cache_block_values, block += 2 + bytes) {
        const Floats factor = broadcast(load_halves(block)[0]);
        TARUCA_UNROLL for (int byte = 0; byte < bytes; byte += lanes) {
            const Words stored = load_bytes(block + 2 + byte);
            TARUCA_UNROLL for (int part = 0; part * bytes < cache_block_values; ++part) {
                store(floats + first + part * bytes + byte, cache_levels<type>(stored, part) * factor);
            }
        }
    }
}

// A latent cache's values, from its keys to floats, [positions][value_size].
template <TensorType type>
void unpack_latents(const HeadLayout& layout, const std::byte* keys, float* floats) {
    constexpr TensorType stored = is_quantized(type) ? TensorType::f32 : type;
    alignas(64) float block[cache_block_values * page_positions];
    for (int first = 0; first < layout.value_size; first += lanes) {
        const std::byte* rows = keys + first * page_positions * element_bytes<stored>;
        if constexpr (is_quantized(type)) {
            const int within = first % cache_block_values;
            constexpr int block_bytes = type_info(type).block_bytes * page_positions;
            if (within == 0) unpack_keys<type>(keys + first / cache_block_values * block_bytes, 1, block);
            rows = reinterpret_cast<const std::byte*>(block + within * page_positions);
        }
        for (int position = 0; position < page_positions; position += lanes) {
            Floats square[lanes];
            TARUCA_UNROLL for (int row = 0; row < lanes; ++row) {
                const std::byte* source = rows + (row * page_positions + position) * element_bytes<stored>;
                square[row] = first + row < layout.key_size ? load_floats<stored>(source) : Floats{};
            }
            transpose(square);
            TARUCA_UNROLL for (int row = 0; row < lanes; ++row) {
                store(floats + (position + row) * layout.value_size + first, square[row]);
            }
        }
    }
}

template <TensorType type>
class FloatSegment : Segment {
public:
    using Segment::Segment;

    void attend() {
        for (int page = first_page; page < end_page; ++page) score(page);
        for (int query = 0; query < attention.query_count; ++query) weigh(query);
        for (int page = first_page; page < end_page; ++page) add_values(page);
    }

private:
    static constexpr bool quantized = is_quantized(type);

    void multiply(FloatMatmul matmul, bool unpacked) {
        if constexpr (!quantized) {
            if (!unpacked) return multiply_floats<type, Order::rows>(matmul);
        }
        matmul.right = reinterpret_cast<const std::byte*>(unpacked_);
        multiply_floats<TensorType::f32, Order::rows>(matmul);
    }

    void score(int page) {
        const std::byte* keys = attention.pages[page];
        if constexpr (quantized) unpack_keys<type>(keys, layout.key_size, unpacked_);
        multiply({.left = reinterpret_cast<const float*>(attention.queries),
                  .left_stride = layout.key_size,
                  .right = keys,
                  .rows = attention.query_count,
                  .depth = layout.key_size,
                  .width = page_positions,
                  .sums = &scores[0][page * page_positions],
                  .sums_stride = segment_positions,
                  .from_zero = true,
                  .upcoming = page + 1 < end_page ? attention.pages[page + 1]
                                                  : attention.pages[first_page] + layout.values_offset},
                 quantized);
    }

    // Turns a query's scores into weights.
    void weigh(int query) {
        SoftmaxTotals totals{-infinity, 0};
        if (finish_scores(query)) {
            totals = exponentiate(scores[query] + begin(), end() - begin());
        } else {
            for (int position = begin(); position < end(); ++position) scores[query][position] = 0;
        }
        store(partial(query) + layout.value_size, totals);
    }

    void add_values(int page) {
        const std::byte* values = attention.pages[page] + layout.values_offset;
        const int positions = smaller(seen.last + 1 - page * page_positions, page_positions);
        if (layout.latent) {
            unpack_latents<type>(layout, values, unpacked_);
        } else if constexpr (quantized) {
            unpack_values<type>(values, positions * layout.value_size, unpacked_);
        }
        multiply({.left = &scores[0][page * page_positions],
                  .left_stride = segment_positions,
                  .right = values,
                  .rows = attention.query_count,
                  .depth = positions,
                  .width = layout.value_size,
                  .sums = attention.partials,
                  .sums_stride = partial_stride(),
                  .from_zero = page == first_page,
                  .upcoming = attention.pages[page + 1] + (page + 1 < end_page ? layout.values_offset : 0)},
                 quantized || layout.latent);
    }

    alignas(64) float unpacked_[page_positions * max_head_size];
};

}  // namespace taruca::cpu::TARUCA_ISA
