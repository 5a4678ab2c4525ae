#include "backends/cpu/pages.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/page_ends.h"
#include "base/error.h"
#include "tensor/quantize.h"

namespace taruca::cpu {
namespace {

bool is_indexed(const Plan& plan, CacheId cache) {
    return std::ranges::any_of(plan.operations, [&](const Operation& operation) {
        const auto* select = std::get_if<Select>(&operation);
        return select != nullptr && select->cache == cache;
    });
}

HeadLayout layout_of(const Cache& cache, TensorType type, bool indexed) {
    for (const int size : {cache.key_size, cache.value_size}) {
        if (size > max_head_size && !cache.exact)
            fail(ErrorKind::unsupported, "heads of {} values are too large; the limit is {}", size,
                 max_head_size);
    }
    require_whole_blocks(cache, type);
    const auto value_size = static_cast<int>(round_up(cache.value_size, value_size_multiple));
    // A latent entry's RoPE part can be a thousand times its values, so one scale would not do for both.
    const bool int16 = is_int16(type) && !cache.latent && !cache.gathered && !indexed;
    const int scales_bytes = int16 ? int16_scales_bytes : 0;
    const int64_t key_bytes =
        scales_bytes + page_positions * byte_count(type, cache.gathered || int16
                                                             ? round_up(cache.key_size, value_size_multiple)
                                                             : cache.key_size);
    const int64_t value_bytes =
        cache.latent ? 0 : scales_bytes + page_positions * byte_count(type, value_size);
    return {type,
            cache.key_size,
            value_size,
            cache.latent,
            cache.latent ? 0 : key_bytes / (cache.gathered ? page_positions : 1),
            key_bytes + value_bytes,
            cache.gathered,
            int16};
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

void write_int16_key(const HeadLayout& layout, const Int16Query& key, int position, std::byte* head) {
    constexpr int half = page_positions / 2;
    const int pairs = int16_padded(layout.key_size) / 2;
    std::memcpy(head + 4 * position, &key.scale, 4);
    std::byte* const words =
        head + int16_scales_bytes + 4 * (position / half * pairs * half + position % half);
#pragma GCC unroll 8
    for (int pair = 0; pair < pairs; ++pair) std::memcpy(words + 4 * half * pair, key.levels + 2 * pair, 4);
}

void write_int16_value(const HeadLayout& layout, const Int16Query& value, int position, std::byte* head) {
    constexpr int half = page_positions / 2;
    head += layout.values_offset;
    std::memcpy(head + 4 * position, &value.scale, 4);
    head += int16_scales_bytes + position % half * 4 * int16_multiple + position / half * 2;
    for (int first = 0; first < layout.value_size;
         first += int16_multiple, head += half * 4 * int16_multiple) {
#pragma GCC unroll 16
        for (int index = 0; index < int16_multiple; ++index)
            std::memcpy(head + 4 * index, value.levels + first + index, 2);
    }
}

void write_int16(const Kernels& kernels, const HeadLayout& layout, std::span<const float> key,
                 std::span<const float> value, int position, std::byte* head) {
    Int16Query row;
    row.scale = kernels.round_to_int16(key.data(), layout.key_size, INT16_MAX, row.levels);
    write_int16_key(layout, row, position, head);
    row.scale =
        kernels.round_to_int16(value.data(), static_cast<int>(value.size()), max_int16_value, row.levels);
    write_int16_value(layout, row, position, head);
}

}  // namespace

PageLayout::PageLayout(const Plan& plan, TensorType type) {
    ByKind<int64_t> head_bytes;
    for (int id = 0; const Cache& cache : plan.caches) {
        const HeadLayout head = layout_of(cache, cache.stored_as(type), is_indexed(plan, CacheId{id++}));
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
    if (layout.int16) return write_int16(kernels, layout, key, value, position, head);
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
    if (layout.int16) {
        const Int16Query zeros{};
        for (int position = entries; position < page_positions; ++position) {
            write_int16_key(layout, zeros, position, head);
            write_int16_value(layout, zeros, position, head);
        }
        return;
    }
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
