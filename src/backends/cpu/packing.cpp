#include "backends/cpu/packing.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/kernels.h"
#include "base/units.h"
#include "tensor/blocks.h"

namespace taruca::cpu {
namespace {

// Columns are packed four at a time, in vectors that every processor has: a word for each.
constexpr int group_columns = 4;
using Words = uint32_t __attribute__((vector_size(4 * group_columns)));

// Rows are read, and lines written, a part at a time, which the processor's own prefetcher does not follow.
constexpr int64_t write_ahead_bytes = 4096;
constexpr int64_t cache_line_bytes = 64;

template <class Item>
using Group = std::array<Item, group_columns>;

// From four words of each column to each word of four columns.
Group<Words> transposed(const Group<Words>& columns) {
    const Words low_first = __builtin_shufflevector(columns[0], columns[1], 0, 4, 1, 5);
    const Words high_first = __builtin_shufflevector(columns[0], columns[1], 2, 6, 3, 7);
    const Words low_last = __builtin_shufflevector(columns[2], columns[3], 0, 4, 1, 5);
    const Words high_last = __builtin_shufflevector(columns[2], columns[3], 2, 6, 3, 7);
    return {__builtin_shufflevector(low_first, low_last, 0, 1, 4, 5),
            __builtin_shufflevector(low_first, low_last, 2, 3, 6, 7),
            __builtin_shufflevector(high_first, high_last, 0, 1, 4, 5),
            __builtin_shufflevector(high_first, high_last, 2, 3, 6, 7)};
}

const uint8_t* bytes_of(const Block& block) {
    return block.codes.data();
}

using Bytes = std::array<uint8_t, 64>;
const uint8_t* bytes_of(const Bytes& bytes) {
    return bytes.data();
}

// One group's words in the lines of a block.
class GroupWriter {
public:
    GroupWriter(std::byte* first_word, int columns) : first_word_(first_word), line_bytes_(4 * columns) {}

    template <Field field, class Items>
    void write(const Group<Items>& items) const {
        constexpr int run = std::min(8, field.steps);
#pragma GCC unroll 8
        for (int first = 0; first < field.steps; first += run) {
            std::array<Words, 8> steps;
#pragma GCC unroll 2
            for (int step = 0; step < run; step += 4) {
                Group<Words> columns;
#pragma GCC unroll 4
                for (int column = 0; column < group_columns; ++column)
                    std::memcpy(&columns[column], bytes_of(items[column]) + (first + step) * step_values,
                                sizeof(Words));
                const Group<Words> turned = transposed(columns);
#pragma GCC unroll 4
                for (int index = 0; index < 4; ++index) steps[step + index] = turned[index];
            }
            write_plane<field, 8, run>(steps, first);
            write_plane<field, 4, run>(steps, first);
            write_plane<field, 2, run>(steps, first);
            write_plane<field, 1, run>(steps, first);
        }
    }

    void write_ternary(const Group<Block>& blocks, int steps) const {
        for (int line = 0; line * ternary_steps_in_line < steps; ++line) {
            Words words{};
            for (int column = 0; column < group_columns; ++column) {
                for (int place = 0; place < step_values; ++place) {
                    uint32_t digits = 0;
                    for (int step = line * ternary_steps_in_line; step < (line + 1) * ternary_steps_in_line;
                         ++step)
                        digits = 3 * digits +
                                 (step < steps ? blocks[column].codes[step * step_values + place] : 0);
                    words[column] |= (digits * 256 + 242) / 243
                                     << (8 * place);  // rounding up keeps every digit
                }
            }
            write_line(line, words);
        }
    }

private:
    void write_line(int line, Words words) const {
        std::memcpy(first_word_ + line * line_bytes_, &words, sizeof words);
    }

    template <Field field, int width, int run>
    void write_plane(const std::array<Words, 8>& steps, int first_step) const {
        if constexpr (field.has_plane(width)) {
            constexpr int steps_in_line = std::min(8 / width, run);
            constexpr uint32_t mask = 0x01010101U * ((1U << width) - 1);
            constexpr int first_line = field.plane_line(width);
            constexpr int shift = field.plane_shift(width);
            static_assert(field.steps % run == 0 && run % steps_in_line == 0);
#pragma GCC unroll 8
            for (int first = 0; first < run; first += steps_in_line) {
                Words words{};
#pragma GCC unroll 8
                for (int part = 0; part < steps_in_line; ++part) {
                    const Words step = steps[first + part];
                    words |= (field.bits == width ? step : (step >> shift) & mask) << (part * width);
                }
                write_line(first_line + first_step / 8 * field.bits + first / steps_in_line, words);
            }
        }
    }

    std::byte* first_word_;
    int64_t line_bytes_;
};

template <TensorType type>
void pack_group(const Group<Block>& blocks, Group<Bytes>& items, int first_column, int columns,
                std::byte* packed) {
    constexpr Scheme scheme = scheme_of(type);
    constexpr BlockLayout layout(scheme);
    std::byte* const offsets = packed + columns * layout.scale_bytes;
    for (int column = first_column; const Block& block : blocks) {
        std::memcpy(packed + column * layout.scale_bytes, &block.scale, layout.scale_bytes);
        if (layout.offset_bytes > 0)
            std::memcpy(offsets + column * layout.offset_bytes, &block.offset, layout.offset_bytes);
        ++column;
    }

    const GroupWriter writer(offsets + columns * layout.offset_bytes + 4 * first_column, columns);
    if constexpr (scheme.has_sub_scales()) {
        for (int column = 0; column < group_columns; ++column) {
            const auto next =
                std::copy_n(blocks[column].sub_scales.begin(), scheme.sub_blocks(), items[column].begin());
            std::copy_n(blocks[column].sub_offsets.begin(), scheme.sub_blocks(), next);
        }
        writer.write<layout.sub_scales>(items);
    }
    if constexpr (scheme.has_codebook()) {
        const auto take_indices = [&](int shift) -> const Group<Bytes>& {
            for (int column = 0; column < group_columns; ++column) {
                std::ranges::transform(blocks[column].indices, items[column].begin(),
                                       [shift](uint16_t index) { return index >> shift & 0xFF; });
            }
            return items;
        };
        writer.write<layout.low_indices>(take_indices(0));
        writer.write<layout.high_indices>(take_indices(8));
    }
    if constexpr (scheme.ternary) {
        writer.write_ternary(blocks, layout.codes.steps);
    } else {
        writer.write<layout.codes>(blocks);
    }
}

template <TensorType type>
[[gnu::flatten]] void pack_blocks(const std::byte* rows, int64_t inputs, int columns, std::byte* strip) {
    constexpr Scheme scheme = scheme_of(type);
    constexpr int64_t column_bytes = BlockLayout(scheme).column_bytes();
    const int64_t row_bytes = byte_count(type, inputs);
    Group<Block> blocks{};
    Group<Bytes> items{};
    for (int64_t index = 0; index < inputs / scheme.block_values; ++index) {
        for (int first = 0; first < columns; first += group_columns) {
            const int64_t written = (index * columns + first) * column_bytes;
            for (int64_t line = 0; line < group_columns * column_bytes; line += cache_line_bytes) {
                __builtin_prefetch(strip + written + write_ahead_bytes + line, 1);
                __builtin_prefetch(rows + columns * row_bytes + written + line, 0, 2);  // the next strip's
            }
#pragma GCC unroll 1
            for (int column = 0; column < group_columns; ++column)
                read_block<type>(rows + (first + column) * row_bytes, index, blocks[column]);
            pack_group<type>(blocks, items, first, columns, strip + index * columns * column_bytes);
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
    if (is_int16(type))
        return sizeof(float) * divide_rounding_up(inputs, chunk_values) +
               2 * round_up(inputs, int16_multiple);
    if (!is_quantized(type)) return byte_count(type, inputs);
    const Scheme scheme = scheme_of(type);
    return inputs / scheme.block_values * BlockLayout(scheme).column_bytes();
}

int64_t fp8_column_bytes(int64_t inputs) {
    return sizeof(float) * divide_rounding_up(inputs, chunk_values) + round_up(inputs, int16_multiple);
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
