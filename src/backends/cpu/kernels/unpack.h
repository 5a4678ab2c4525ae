#pragma once

#include "backends/cpu/kernels/arithmetic.h"
#include "backends/cpu/kernels/codebook_permutes.h"

// From a packed tile (packing.h) to the vectors that a matmul multiplies.
namespace taruca::cpu::TARUCA_ISA {

// Everything in one chunk of a tile but its levels.
template <Arithmetic arithmetic>
struct ChunkScales {
    Floats scales[arithmetic.blocks_in_chunk()][tile_vectors];
    Floats offsets[arithmetic.blocks_in_chunk()][tile_vectors];
    Words sub_scales[arithmetic.sub_blocks_in_chunk()][tile_vectors];                  // as factors
    Words sub_offset_pairs[(arithmetic.sub_blocks_in_chunk() + 1) / 2][tile_vectors];  // as 16-bit halves
};

// One chunk's levels, a byte each, ready for dot(). It stays in the first-level cache while rows pass by.
template <Arithmetic arithmetic>
struct Panel {
    Words steps[chunk_steps][tile_vectors][arithmetic.planes];

    TARUCA_INLINE Words levels(int group, int step, int vector, int plane) const {
        return (steps + group * arithmetic.group_steps())[step][vector][plane];
    }
};

// One chunk of a packed tile.
template <TensorType type>
class PackedChunk {
public:
    static constexpr Scheme scheme = scheme_of(type);
    static constexpr Arithmetic arithmetic = arithmetic_of(scheme);
    static constexpr BlockLayout layout{scheme};
    static constexpr int block_bytes = layout.column_bytes() * lanes;  // in each strip
    static constexpr int bytes = block_bytes * arithmetic.blocks_in_chunk();
    // Whether levels() exists. The others unpack several steps at once, so they need a Panel.
    static constexpr bool unpacks_by_step = !scheme.has_codebook() && !scheme.ternary && !scheme.paired;

    explicit PackedChunk(Tile start) : start_(start), strips_(start.strip_stride == 0 ? 1 : tile_vectors) {}

    TARUCA_INLINE Words levels(int group, int step, int vector, int plane) const {
        Words levels =
            to_levels(read<layout.codes>(group / groups_in_block, group % groups_in_block, step, vector));
        if constexpr (scheme.shift != 0) {
            constexpr int sub_block_steps = scheme.sub_block_values / step_values;
            const int sub_block = group * (group_steps / sub_block_steps) + step / sub_block_steps;
            const Words shifts = where_flagged(sub_block, vector, in_each_byte(scheme.shift));
            levels = as<Words>(as<Bytes>(levels) + as<Bytes>(shifts));
        }
        return plane_of(levels, plane);
    }

    TARUCA_INLINE void unpack_block_scales(int block, int vector, ChunkScales<arithmetic>& result) const {
        const std::byte* scales = start_of(block, vector);
        result.scales[block][vector] = read_scales(scales);
        if constexpr (scheme.has_offset)
            result.offsets[block][vector] =
                read_offsets(scales + layout.scale_bytes * lanes, result.scales[block][vector]);
    }

    TARUCA_INLINE void unpack_scales(int length, ChunkScales<arithmetic>& result) const {
        for (int vector = 0; vector < strips_; ++vector) {
            for (int block = 0; block < length / scheme.block_values; ++block)
                unpack_block_scales(block, vector, result);
            if constexpr (scheme.has_sub_scales()) unpack_sub_scales(vector, result);
        }
    }

    void unpack_levels(int length, Panel<arithmetic>& panel) const {
        if constexpr (scheme.ternary) {
            for (int block = 0; block < length / scheme.block_values; ++block) unpack_ternary(block, panel);
        } else if constexpr (scheme.paired) {
            unpack_pairs(panel);
        } else if constexpr (!unpacks_by_step) {
            unpack_codebook(panel);
        } else {
            for (int group = 0; group < length / arithmetic.group_values(); ++group) {
                for (int vector = 0; vector < strips_; ++vector) unpack_group(group, vector, panel);
            }
        }
    }

    TARUCA_INLINE const std::byte* lines_of(int block, int vector) const {
        return start_of(block, vector) + (layout.scale_bytes + layout.offset_bytes) * lanes;
    }

private:
    static constexpr int group_steps = arithmetic.group_steps();
    static constexpr int groups_in_block = scheme.block_values / arithmetic.group_values();
    static constexpr int entry_steps = scheme.codebook.entry_values / step_values;

    TARUCA_INLINE const std::byte* start_of(ptrdiff_t block, ptrdiff_t vector) const {
        return start_.first_strip + vector * start_.strip_stride + block * block_bytes;
    }

    TARUCA_INLINE Words line(int block, ptrdiff_t number, int vector) const {
        return load<Words>(lines_of(block, vector) + number * vector_bytes);
    }

    // Step 8 * group + step of a field. Only `step` need be known when compiling.
    template <Field field, int width = 8>
    TARUCA_INLINE Words read(int block, int group, int step, int vector) const {
        Words items{};
        if constexpr (field.has_plane(width)) {
            constexpr int first_line = field.plane_line(width);
            constexpr int shift = field.plane_shift(width);
            const Words words = line(block, first_line + group * field.bits + step * width / 8, vector);
            const int place = step * width % 8;
            items = place >= shift ? words >> (place - shift) : words << (shift - place);
            items &= in_each_byte(((1 << width) - 1) << shift);
        }
        if constexpr (width > 1) items |= read<field, width / 2>(block, group, step, vector);
        return items;
    }

    // Rearranges each lane: its bytes, from the lowest, become these bytes of it.
    static constexpr uint32_t zero = 0x80;
    TARUCA_INLINE static Words choose_bytes(Words words, uint32_t first, uint32_t second, uint32_t third,
                                            uint32_t fourth) {
        const uint32_t choice = first | second << 8 | third << 16 | fourth << 24;
        return shuffle_bytes(words, lane_numbers() % 4 * in_each_byte(4) + choice);
    }

    // Bytes 2 * pair and 2 * pair + 1 of each lane, as its 16-bit halves.
    TARUCA_INLINE static Words widen_pair(Words words, uint32_t pair) {
        return choose_bytes(words, 2 * pair, zero, 2 * pair + 1, zero);
    }

    TARUCA_INLINE static Floats read_scales(const std::byte* source) {
        if constexpr (scheme.scale_format == ScaleFormat::half) {
            return scheme.unit == 1 ? load_halves(source) : load_halves(source) * scheme.unit;
        } else if constexpr (scheme.scale_format == ScaleFormat::single) {
            return load<Floats>(source) * scheme.unit;
        } else if constexpr (scheme.scale_format == ScaleFormat::e8m0) {
            return as<Floats>(load_bytes(source) << 23) * scheme.unit;
        } else {
            // With an exponent of 0 there is no leading 1, and the second form is the smaller one.
            const auto normal = as<Floats>((load_bytes(source) << 20) + (120 << 23));
            return smaller(normal, normal + normal - 0x1p-6F) * scheme.unit;
        }
    }

    TARUCA_INLINE static Floats read_offsets(const std::byte* source, Floats scales) {
        const Floats halves = load_halves(source);
        if (!scheme.has_zero_points) return halves;
        const Words bits = load_shorts(source);
        Floats of_code_zero = halves * scheme.unit;
        if (scheme.zero != 0) of_code_zero += scales * float{scheme.zero};
        return (bits & zero_point_mark) == zero_point_mark ? scales * to_floats(scheme.zero - (bits & 0xFF))
                                                           : of_code_zero;
    }

    TARUCA_INLINE void unpack_sub_scales(int vector, ChunkScales<arithmetic>& result) const {
        constexpr int steps = scheme.sub_blocks() / step_values;
        constexpr int base = scheme.sub_scale_levels != nullptr ? -128 : scheme.sub_scale_base;
        constexpr bool fits_bytes =
            base >= 0 && (scheme.sub_scale_step << scheme.sub_scale_bits) + base <= 256;
        TARUCA_UNROLL for (int step = 0; step < steps; ++step) {
            Words scales = read<layout.sub_scales>(0, 0, step, vector);
            if constexpr (scheme.sub_scale_levels != nullptr) {
                static constexpr Table table = table_of(*scheme.sub_scale_levels, -base);
                scales = shuffle_bytes(load<Words>(table.bytes), scales);
            }
            if constexpr (fits_bytes) scales = scales * scheme.sub_scale_step + in_each_byte(base);
            TARUCA_UNROLL for (uint32_t byte = 0; byte < step_values; ++byte) {
                const Words stored =
                    choose_bytes(scales, byte, zero, arithmetic.narrow() ? byte : zero, zero);
                result.sub_scales[step * step_values + byte][vector] =
                    fits_bytes ? stored : affine<arithmetic.narrow()>(stored, scheme.sub_scale_step, base);
            }
            if constexpr (scheme.has_offset) {
                const Words offsets = read<layout.sub_scales>(0, 0, steps + step, vector);
                result.sub_offset_pairs[2 * step][vector] = widen_pair(offsets, 0);
                result.sub_offset_pairs[2 * step + 1][vector] = widen_pair(offsets, 1);
            }
        }
    }

    // Sixteen bytes, repeated to fill a vector.
    struct Table {
        uint8_t bytes[vector_bytes];
    };
    static constexpr Table table_of(const Levels& levels, int bias) {
        Table table{};
        for (int byte = 0; byte < vector_bytes; ++byte) table.bytes[byte] = levels[byte % 16] + bias;
        return table;
    }

    // What dot() should get for each code, from `count` of the scheme's tables.
    template <int count, int first = 0>
    TARUCA_INLINE static Words look_up(Words codes) {
        if constexpr (count == 1) {
            static constexpr Table table = table_of(scheme.levels[first], arithmetic.bias);
            return shuffle_bytes(load<Words>(table.bytes),
                                 scheme.code_bits > 4 ? codes & in_each_byte(0xF) : codes);
        } else {
            const auto low = as<Bytes>(look_up<count / 2, first>(codes));
            const auto high = as<Bytes>(look_up<count / 2, first + count / 2>(codes));
            return as<Words>(as<Bytes>(codes & in_each_byte(8 * count)) != 0 ? high : low);
        }
    }

    TARUCA_INLINE static Words to_levels(Words codes) {
        if constexpr (scheme.levels != nullptr) return look_up<scheme.code_count() / 16>(codes);
        return arithmetic.bias == scheme.zero ? codes : codes ^ in_each_byte(0x80);
    }

    TARUCA_INLINE static Words plane_of(Words levels, int plane) {
        if (arithmetic.planes == 1) return levels;
        return as<Words>(plane == 0 ? as<Shorts>(levels) & 0xFF : as<Shorts>(levels) >> 8);
    }

    // `shift` in the lanes whose sub-block has its flag set.
    TARUCA_INLINE Words where_flagged(int sub_block, int vector, uint32_t shift) const {
        const Words flags = load_shorts(start_of(0, vector) + layout.scale_bytes * lanes);
        return (flags & 1U << sub_block) != 0 ? broadcast_word(shift) : Words{};
    }

    TARUCA_INLINE void unpack_group(int group, int vector, Panel<arithmetic>& __restrict panel) const {
        TARUCA_UNROLL for (int step = 0; step < group_steps; ++step) {
            TARUCA_UNROLL for (int plane = 0; plane < arithmetic.planes; ++plane) {
                (panel.steps + group * group_steps)[step][vector][plane] = levels(group, step, vector, plane);
            }
        }
    }

    TARUCA_INLINE void unpack_ternary(int block, Panel<arithmetic>& __restrict panel) const {
        for (int vector = 0; vector < strips_; ++vector) {
            TARUCA_UNROLL for (int number = 0; number < layout.lines; ++number) {
                // Less 128, for signed comparisons. Tripling keeps that so, since 3 * 128 wraps to 128.
                auto fractions = as<Bytes>(line(block, number, vector) ^ in_each_byte(0x80));
                const int first = number * ternary_steps_in_line;
                TARUCA_UNROLL for (int step = first; step < first + ternary_steps_in_line; ++step) {
                    if (step >= layout.codes.steps) break;
                    const auto value = as<SignedBytes>(fractions);
                    (panel.steps + block * layout.codes.steps)[step][vector][0] =
                        as<Words>(-(value > 85 - 128) - (value > 170 - 128));
                    fractions += fractions + fractions;
                }
            }
        }
    }

    TARUCA_INLINE void unpack_pairs(Panel<arithmetic>& __restrict panel) const {
        constexpr int tables = scheme.code_count() / 16 / 2;  // for each of a pair's values
        for (int eight = 0; eight < layout.codes.steps / 8; ++eight) {
            for (int vector = 0; vector < strips_; ++vector) {
                TARUCA_UNROLL for (int step = 0; step < 8; ++step) {
                    // The even bytes then make one step, and the odd bytes the next.
                    const Words codes = choose_bytes(read<layout.codes>(0, eight, step, vector), 0, 2, 1, 3);
                    const auto firsts = as<Shorts>(look_up<tables>(codes));
                    const auto seconds = as<Shorts>(look_up<tables, tables>(codes));
                    auto* const steps = panel.steps + 16 * eight;
                    steps[2 * step][vector][0] = as<Words>((firsts & 0xFF) | seconds << 8);
                    steps[2 * step + 1][vector][0] = as<Words>(firsts >> 8 | (seconds & 0xFF00));
                }
            }
        }
    }

    // The next step's levels.
    TARUCA_INLINE static Words walk_trellis(Words& state, Words signs) {
        Words sums{};
        TARUCA_UNROLL for (int place = 0; place < step_values; ++place) {
            state *= trellis::multiplier;
            const Words sum = dot(Words{}, state & trellis::mask, broadcast_word(in_each_byte(1)));
            sums |= scale_sums<narrow_sums>(sum, as_factor<narrow_sums>(1)) << (8 * place);
        }
        Bytes levels = as<Bytes>(sums) - uint8_t{trellis::zero};
        if (scheme.code_bits > 0) {
            const auto flipped = as<SignedBytes>(as<Words>(levels) ^ signs << 4) < 0;
            levels = flipped ? -levels : levels;
        }
        return as<Words>(levels + static_cast<uint8_t>(arithmetic.bias));
    }

    // `pair` is [lanes][2] indices, of which `half` chooses one. Fills the steps of that entry.
    TARUCA_INLINE void unpack_entry(const uint16_t* pair, int half, int group, int first_step, int vector,
                                    Panel<arithmetic>& __restrict panel) const {
        auto* const steps = panel.steps + group * group_steps;
        if constexpr (scheme.codebook.trellis) {
            Words state = (load<Words>(pair) >> (16 * half) & 0xFFFF) + trellis::start;
            if constexpr (scheme.shift != 0) state += where_flagged(group, vector, scheme.shift);
            TARUCA_UNROLL for (int step = first_step; step < first_step + entry_steps; ++step) {
                const Words levels = walk_trellis(state, signs(group, step, vector));
                TARUCA_UNROLL for (int plane = 0; plane < arithmetic.planes; ++plane)
                    steps[step][vector][plane] = plane_of(levels, plane);
            }
        } else {
            const Words entries = gather(scheme.codebook.entries, pair + half, LaneSequence());
            TARUCA_UNROLL for (int part = 0; part < entry_steps; ++part) {
                const Words codes = entry_steps == 1 ? entries : (entries >> (4 * part)) & in_each_byte(0xF);
                steps[first_step + part][vector][0] =
                    to_levels(codes | signs(group, first_step + part, vector));
            }
        }
    }

    template <int vectors>
    TARUCA_INLINE void unpack_by_permutes(Panel<arithmetic>& __restrict panel) const {
        _Pragma("GCC unroll 1") for (int group = 0; group < groups_in_block; ++group) {
            PermutedLine<type, vectors>::for_each_step(
                lines_of(0, 0), start_.strip_stride, group,
                [&](int step, int vector, Words levels)
                    TARUCA_INLINE_LAMBDA { (panel.steps + group * group_steps)[step][vector][0] = levels; });
        }
    }

    TARUCA_INLINE void unpack_codebook(Panel<arithmetic>& __restrict panel) const {
        if constexpr (has_codebook_planes<type>) {
            if (PermutedLine<type>::usable())
                return strips_ == 1 ? unpack_by_permutes<1>(panel) : unpack_by_permutes<tile_vectors>(panel);
        }
        constexpr int group_entries = group_steps / entry_steps;
        alignas(vector_bytes) uint16_t indices[groups_in_block * group_entries / 2][2 * lanes];
        for (int vector = 0; vector < strips_; ++vector) {
            TARUCA_UNROLL for (int step = 0; step < layout.low_indices.steps; ++step) {
                const Words low = read<layout.low_indices>(0, step / 8, step % 8, vector);
                const Words high = read<layout.high_indices>(0, step / 8, step % 8, vector);
                store(indices[2 * step], widen_pair(low, 0) | widen_pair(high, 0) << 8);
                store(indices[2 * step + 1], widen_pair(low, 1) | widen_pair(high, 1) << 8);
            }
            _Pragma("GCC unroll 1") for (int group = 0; group < groups_in_block; ++group) {
                TARUCA_UNROLL for (int entry = 0; entry < group_entries; ++entry) {
                    unpack_entry(indices[group * (group_entries / 2) + entry / 2], entry % 2, group,
                                 entry * entry_steps, vector, panel);
                }
            }
        }
    }

    // In bit 3 of each byte.
    TARUCA_INLINE Words signs(int group, int step, int vector) const {
        if (scheme.code_bits == 0) return Words{};
        const Words words = line(0, layout.codes.first_line + group, vector);
        return (step >= 3 ? words >> (step - 3) : words << (3 - step)) & in_each_byte(8);
    }

    Tile start_;
    int strips_;
};

}  // namespace taruca::cpu::TARUCA_ISA
