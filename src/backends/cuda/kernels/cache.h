#pragma once

#include <type_traits>

#include "backends/cuda/kernels/functions.h"
#include "plan/pages.h"
#include "tensor/tensor_type.h"

// Finding and reading keys and values. backends/gpu/page_layout.h has the layout.
namespace taruca::cuda {

// One head at one position.
struct Slot {
    Bytes head;
    int position;

    TARUCA_DEVICE int cell(const CachePart& part, int number) const {
        return number * part.cell_stride + position * part.position_stride;
    }
    TARUCA_DEVICE uint16_t& scale(const CachePart& part, int block) const {
        return (head + part.scales_at).as<uint16_t>()[block * page_positions + position];
    }
};

// The start of a head, in the page that holds `index`.
TARUCA_DEVICE Bytes head_in(const CachePart& part, const RowEntry& row, int head, int index) {
    const Address pages = part.windowed != 0 ? row.window_pages : row.full_pages;
    return line_of<std::byte>(table_entry<Address>(pages, index / page_positions) + part.at, head,
                              part.head_bytes);
}

// Four values: halves as they are stored, and any other type as the bits of floats.
template <TensorType type>
using CacheQuad = std::conditional_t<type == TensorType::f16, Words2, Words4>;

template <TensorType type>
TARUCA_DEVICE CacheQuad<type> read_quad(const CachePart& part, Slot slot, int quad) {
    if constexpr (type == TensorType::f16 || type == TensorType::f32) {
        return slot.head.as<CacheQuad<type>>()[slot.cell(part, quad)];
    } else {
        constexpr bool nibbles = type == TensorType::q4_0;
        const uint32_t word = slot.head.as<uint32_t>()[slot.cell(part, nibbles ? quad / 2 : quad)];
        const float scale = from_half(slot.scale(part, quad / 8));
        Words4 values;
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index) {
            const uint32_t byte = word >> 8 * index;
            const int level =
                nibbles ? static_cast<int>(byte >> (quad & 1) * 4 & 15) - 8 : static_cast<int8_t>(byte);
            values[index] = bits_as<uint32_t>(static_cast<float>(level) * scale);
        }
        return values;
    }
}

}  // namespace taruca::cuda
