#include "backends/cpu/pages.h"

#include <array>
#include <cstring>

#include "backends/page_ends.h"
#include "base/error.h"
#include "tensor/quantize.h"

namespace taruca::cpu {
namespace {

HeadLayout layout_of(const Cache& cache, TensorType type) {
    for (const int size : {cache.key_size, cache.value_size}) {
        if (size > max_head_size && !cache.exact)
            fail(ErrorKind::unsupported, "heads of {} values are too large; the limit is {}", size,
                 max_head_size);
    }
    require_whole_blocks(cache, type);
    const auto value_size = static_cast<int>(round_up(cache.value_size, value_size_multiple));
    const int64_t key_bytes =
        page_positions *
        byte_count(type, cache.gathered ? round_up(cache.key_size, value_size_multiple) : cache.key_size);
    const int64_t value_bytes = cache.latent ? 0 : page_positions * byte_count(type, value_size);
    return {type,
            cache.key_size,
            value_size,
            cache.latent,
            cache.latent ? 0 : key_bytes / (cache.gathered ? page_positions : 1),
            key_bytes + value_bytes,
            cache.gathered};
}

// Writes `count` items to one position of [count][page_positions], and moves both pointers past them.
template <int item_bytes>
void transpose(const std::byte*& items, int64_t count, int position, std::byte*& keys) {
#pragma GCC unroll 8
    for (int64_t index = 0; index < count; ++index) {
        std::memcpy(keys + (index * page_positions + position) * item_bytes, items + index * item_bytes,
                    item_bytes);
    }
    items += count * item_bytes;
    keys += count * item_bytes * page_positions;
}

void encode(const Kernels& kernels, TensorType type, std::span<const float> values, std::byte* bytes) {
    if (type == TensorType::f16) {
        kernels.to_halves(values.data(), static_cast<int>(values.size()), reinterpret_cast<uint16_t*>(bytes));
    } else {
        quantize(type, values, {bytes, static_cast<size_t>(byte_count(type, std::ssize(values)))});
    }
}

}  // namespace

PageLayout::PageLayout(const Plan& plan, TensorType type) {
    ByKind<int64_t> head_bytes;
    for (const Cache& cache : plan.caches) {
        const HeadLayout head = layout_of(cache, cache.stored_as(type));
        caches_.add({head, bytes_[cache.kind]});
        bytes_[cache.kind] += cache.heads * head.bytes;
        head_bytes[cache.kind] = head.bytes;
    }
    // With an even number of heads in a page, one head's pages would crowd into the same few cache sets.
    for (const PageKind kind : page_kinds) {
        if (head_bytes[kind] > 0 && bytes_[kind] % (2 * head_bytes[kind]) == 0)
            bytes_[kind] += head_bytes[kind];
    }
    for (const RecurrentState& state : plan.states) {
        states_.add(bytes_.state);
        bytes_.state +=
            sizeof(float) * state.heads * state.rows * round_up(state.columns, state_block_columns);
    }
}

void write_head(const Kernels& kernels, const HeadLayout& layout, std::span<const float> key,
                std::span<const float> value, int position, std::byte* head) {
    if (layout.gathered) {
        std::byte* const entry = head + position * (layout.bytes / page_positions);
        encode(kernels, layout.type, key, entry);
        if (!layout.latent) encode(kernels, layout.type, value, entry + layout.values_offset);
        return;
    }
    const int64_t value_bytes = (layout.bytes - layout.values_offset) / page_positions;
    if (!layout.latent)
        encode(kernels, layout.type, value, head + layout.values_offset + position * value_bytes);

    alignas(64) std::array<std::byte, max_head_size * sizeof(float)> encoded;
    encode(kernels, layout.type, key, encoded.data());
    const std::byte* items = encoded.data();
    if (layout.type == TensorType::f16) return transpose<2>(items, layout.key_size, position, head);
    if (layout.type == TensorType::f32) return transpose<4>(items, layout.key_size, position, head);
    const TypeInfo& info = type_info(layout.type);
    for (int first = 0; first < layout.key_size; first += info.block_values) {
        transpose<2>(items, 1, position, head);
        transpose<1>(items, info.block_bytes - 2, position, head);
    }
}

void zero_end_of_head(const HeadLayout& layout, int entries, std::byte* head) {
    if (layout.gathered) {
        zero_ends(head, 1, layout.bytes / page_positions, entries);
        return;
    }
    if (!layout.latent)
        zero_ends(head + layout.values_offset, 1, (layout.bytes - layout.values_offset) / page_positions,
                  entries);
    const TypeInfo& info = type_info(layout.type);
    for (int first = 0; first < layout.key_size; first += info.block_values) {
        head = is_quantized(layout.type)
                   ? zero_ends(zero_ends(head, 1, 2, entries), info.block_bytes - 2, 1, entries)
                   : zero_ends(head, 1, info.block_bytes, entries);
    }
}

}  // namespace taruca::cpu
