#pragma once

#include "backends/cpu/kernels/unpack.h"

// What pack_strip() does, for the two types that make up most files, and for a whole strip at once. Experts
// that stay on disk are packed at every read, which would otherwise take as long as multiplying them.
namespace taruca::cpu::TARUCA_ISA {

// One block of each of a strip's rows, as tensor/blocks.h reads it.
template <TensorType type>
class KQuantPacker {
public:
    TARUCA_INLINE KQuantPacker(const std::byte* first_block, int64_t row_bytes, std::byte* packed)
        : first_block_(first_block), row_bytes_(row_bytes), packed_(packed) {}

    TARUCA_INLINE void pack() const { type == TensorType::q4_k ? pack_q4_k() : pack_q6_k(); }

private:
    static constexpr BlockLayout layout = PackedChunk<type>::layout;

    TARUCA_INLINE void pack_q4_k() const {
        Words words[16];
        read<lanes>(0, words);
        store_low_shorts(packed_, words[0]);
        store_low_shorts(packed_ + 2 * lanes, words[0] >> 16 ^ 0x8000);
        const auto last_four = [](Words bytes, Words low) {
            return (low & in_each_byte(0xF)) | (bytes >> 2 & in_each_byte(0x30));
        };
        const Words sub_scales[] = {words[1], last_four(words[1], words[3]), words[2],
                                    last_four(words[2], words[3] >> 4)};
        write<layout.sub_scales>(0, [&](int step) { return sub_scales[step]; });
        _Pragma("GCC unroll 1") for (int half = 0; half < 2; ++half) {
            read<16>(16 + 64 * half, words);
            TARUCA_UNROLL for (int group = 0; group < 4; ++group) write<layout.codes>(
                4 * half + group, [&](int step) { return words[group / 2 * 8 + step] >> group % 2 * 4; });
        }
    }

    TARUCA_INLINE void pack_q6_k() const {
        constexpr int scale_offset = 208;
        for (int column = 0; column < lanes; ++column)
            store(packed_ + 2 * column, load<uint16_t>(first_block_ + column * row_bytes_ + scale_offset));
        Words high[16];
        read<lanes>(scale_offset - vector_bytes, high);
        write<layout.sub_scales>(0, [&](int step) { return high[lanes - 4 + step] ^ in_each_byte(0x80); });
        read<16>(128, high);
        _Pragma("GCC unroll 1") for (int half = 0; half < 2; ++half) {
            Words low[16];
            read<16>(64 * half, low);
            TARUCA_UNROLL for (int group = 0; group < 4; ++group) {
                write<layout.codes>(4 * half + group, [&](int step) {
                    return (low[group % 2 * 8 + step] >> group / 2 * 4 & in_each_byte(0xF)) |
                           (high[8 * half + step] >> 2 * group & in_each_byte(3)) << 4;
                });
            }
        }
    }

    // So many words of each block.
    template <int count>
    TARUCA_INLINE void read(int offset, Words* words) const {
        TARUCA_UNROLL for (int first = 0; first < count; first += lanes) {
            Floats square[lanes];
            TARUCA_UNROLL for (int row = 0; row < lanes; ++row) square[row] =
                load<Floats>(first_block_ + row * row_bytes_ + offset + 4 * first);
            transpose(square);
            TARUCA_UNROLL for (int word = 0; word < lanes; ++word) words[first + word] =
                as<Words>(square[word]);
        }
    }

    // Up to eight steps of a field. Bits above the field's are ignored.
    template <Field field, int width = 8>
    TARUCA_INLINE void write(int group, const auto& step_at) const {
        constexpr int lines = field.plane_lines(width);
        constexpr int first_line = field.plane_line(width);
        constexpr int shift = field.plane_shift(width);
        std::byte* const start = packed_ + (layout.scale_bytes + layout.offset_bytes) * lanes;
        TARUCA_UNROLL for (int line = 0; line < lines; ++line) {
            Words words{};
            TARUCA_UNROLL for (int part = 0; part < 8 / width; ++part) words |=
                (step_at(line * 8 / width + part) >> shift & in_each_byte((1 << width) - 1)) << part * width;
            store(start + (first_line + group * field.bits + line) * vector_bytes, words);
        }
        if constexpr (width > 1) write<field, width / 2>(group, step_at);
    }

    const std::byte* first_block_;
    int64_t row_bytes_;
    std::byte* packed_;
};

template <TensorType type>
[[gnu::flatten]] void pack_k_quant_strip(const std::byte* rows, int inputs, std::byte* strip) {
    constexpr int64_t block_bytes = type_info(type).block_bytes;
    constexpr int64_t packed_bytes = PackedChunk<type>::bytes;
    const int64_t blocks = inputs / chunk_values;
    for (int64_t block = 0; block < blocks; ++block, strip += packed_bytes) {
        // The processor's own prefetcher follows neither. The next strip's rows come after these.
        for (int64_t line = 0; line < packed_bytes; line += cache_line_bytes) {
            __builtin_prefetch(strip + packed_bytes + line, 1);
            __builtin_prefetch(rows + (blocks + block) * packed_bytes + line, 0, 2);
        }
        KQuantPacker<type>(rows + block * block_bytes, blocks * block_bytes, strip).pack();
    }
}

// For MatmulKernels::pack.
template <TensorType type>
constexpr auto quantized_packer = []() -> decltype(MatmulKernels::pack) {
    if constexpr (type == TensorType::q4_k || type == TensorType::q6_k) return pack_k_quant_strip<type>;
    return nullptr;
}();

}  // namespace taruca::cpu::TARUCA_ISA
