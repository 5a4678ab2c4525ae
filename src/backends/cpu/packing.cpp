#include "backends/cpu/packing.h"

#include <algorithm>
#include <cstring>

#include "formats/blocks.h"

namespace taruca::cpu {
namespace {

// One column's words in the lines of a block.
class ColumnWriter {
public:
    ColumnWriter(std::byte* first_word, int columns) : first_word_(first_word), line_bytes_(4 * columns) {}

    template <Field field>
    void write(const uint8_t* items) const {
        write_plane<field, 8>(items);
        write_plane<field, 4>(items);
        write_plane<field, 2>(items);
        write_plane<field, 1>(items);
    }

    void write_ternary(const uint8_t* codes, int steps) const {
        for (int line = 0; line * ternary_steps_in_line < steps; ++line) {
            uint32_t word = 0;
            for (int place = 0; place < step_values; ++place) {
                uint32_t digits = 0;
                for (int step = line * ternary_steps_in_line; step < (line + 1) * ternary_steps_in_line;
                     ++step) {
                    digits = 3 * digits + (step < steps ? codes[step * step_values + place] : 0);
                }
                word |= (digits * 256 + 242) / 243 << (8 * place);  // rounding up keeps every digit
            }
            write_word(line, word);
        }
    }

private:
    void write_word(int line, uint32_t word) const {
        std::memcpy(first_word_ + line * line_bytes_, &word, 4);
    }

    template <Field field, int width>
    void write_plane(const uint8_t* items) const {
        constexpr int steps_in_line = std::min(8 / width, field.steps);
        constexpr uint32_t mask = 0x01010101U * ((1U << width) - 1);
        constexpr int first_line = field.plane_line(width);
        for (int line = 0; line < field.plane_lines(width); ++line) {
            uint32_t word = 0;
#pragma GCC unroll 8
            for (int part = 0; part < steps_in_line; ++part) {
                uint32_t step = 0;
                std::memcpy(&step, items + (line * steps_in_line + part) * step_values, step_values);
                if (field.bits != width) step = (step >> field.plane_shift(width)) & mask;
                word |= step << (part * width);
            }
            write_word(first_line + line, word);
        }
    }

    std::byte* first_word_;
    int64_t line_bytes_;
};

template <TensorType type>
void pack_column(const Block& block, int column, int columns, std::byte* packed) {
    constexpr Scheme scheme = scheme_of(type);
    constexpr BlockLayout layout(scheme);
    std::memcpy(packed + column * layout.scale_bytes, &block.scale, layout.scale_bytes);
    packed += columns * layout.scale_bytes;
    if (scheme.has_offset)
        std::memcpy(packed + column * layout.offset_bytes, &block.offset, layout.offset_bytes);
    packed += columns * layout.offset_bytes;

    const ColumnWriter writer(packed + 4 * column, columns);
    std::array<uint8_t, 64> items;
    if constexpr (scheme.has_sub_scales()) {
        std::copy_n(block.sub_scales.begin(), scheme.sub_blocks(), items.begin());
        std::copy_n(block.sub_offsets.begin(), scheme.sub_blocks(), items.begin() + scheme.sub_blocks());
        writer.write<layout.sub_scales>(items.data());
    }
    if constexpr (scheme.has_codebook()) {
        std::ranges::transform(block.indices, items.begin(), [](uint16_t index) { return index & 0xFF; });
        writer.write<layout.low_indices>(items.data());
        std::ranges::transform(block.indices, items.begin(), [](uint16_t index) { return index >> 8; });
        writer.write<layout.high_indices>(items.data());
    }
    if constexpr (scheme.ternary) {
        writer.write_ternary(block.codes.data(), layout.codes.steps);
    } else {
        writer.write<layout.codes>(block.codes.data());
    }
}

template <TensorType type>
[[gnu::flatten]] void pack_blocks(const std::byte* rows, int64_t inputs, int columns, std::byte* strip) {
    constexpr Scheme scheme = scheme_of(type);
    constexpr int64_t column_bytes = BlockLayout(scheme).column_bytes();
    const int64_t row_bytes = byte_count(type, inputs);
    Block block{};
    for (int64_t index = 0; index < inputs / scheme.block_values; ++index) {
        for (int column = 0; column < columns; ++column) {
            read_block<type>(rows + column * row_bytes, index, block);
            pack_column<type>(block, column, columns, strip + index * columns * column_bytes);
        }
    }
}

// In runs of inputs, so that the lines being written stay in the cache.
template <int element_bytes>
void transpose(const std::byte* rows, int64_t inputs, int columns, std::byte* strip) {
    constexpr int64_t run = 64;
    for (int64_t first = 0; first < inputs; first += run) {
        const int64_t end = std::min(first + run, inputs);
        for (int column = 0; column < columns; ++column) {
#pragma GCC unroll 8
            for (int64_t input = first; input < end; ++input) {
                std::memcpy(strip + (input * columns + column) * element_bytes,
                            rows + (column * inputs + input) * element_bytes, element_bytes);
            }
        }
    }
}

}  // namespace

int64_t packed_column_bytes(TensorType type, int64_t inputs) {
    if (!is_quantized(type)) return byte_count(type, inputs);
    const Scheme scheme = scheme_of(type);
    return inputs / scheme.block_values * BlockLayout(scheme).column_bytes();
}

void pack_strip(TensorType type, const std::byte* rows, int64_t inputs, int columns, std::byte* strip) {
    with_type(type, [&]<TensorType known>() {
        if constexpr (is_quantized(known)) {
            pack_blocks<known>(rows, inputs, columns, strip);
        } else {
            transpose<type_info(known).block_bytes>(rows, inputs, columns, strip);
        }
    });
}

}  // namespace taruca::cpu
