#pragma once

#include "backends/cpu/kernels/arithmetic.h"
#include "tensor/codebook_planes.h"

// AVX-512's VBMI looks up 64 indices at once, in 128 bytes of a codebook for each instruction. Its
// instructions, and BITALG's, are assembly, so that the rest of the kernels still run on processors that lack
// them.
namespace taruca::cpu::TARUCA_ISA {

constexpr const uint8_t* codebook_planes_of([[maybe_unused]] TensorType type) {
#if defined(TARUCA_ISA_avx512)
    if (type == TensorType::iq1_s || type == TensorType::iq1_m) return codebook_planes::iq1.data();
    if (type == TensorType::iq2_xxs) return codebook_planes::iq2_xxs.data();
    if (type == TensorType::iq2_xs) return codebook_planes::iq2_xs.data();
    if (type == TensorType::iq2_s) return codebook_planes::iq2_s.data();
    if (type == TensorType::iq3_xxs) return codebook_planes::iq3_xxs.data();
    if (type == TensorType::iq3_s) return codebook_planes::iq3_s.data();
#endif
    return nullptr;
}

template <TensorType type>
concept has_codebook_planes = (codebook_planes_of(type) != nullptr);

template <TensorType type, int strips = tile_vectors>
class PermutedLine;

#if defined(TARUCA_ISA_avx512)

// The levels that one line of indices stands for, in a tile's first `strips`, which share their loads of the
// table.
template <TensorType type, int strips>
class PermutedLine {
    static constexpr Scheme scheme = scheme_of(type);
    static constexpr BlockLayout layout{scheme};
    static constexpr const uint8_t* whole_table = codebook_planes_of(type);
    static constexpr int entry_steps = scheme.codebook.entry_values / step_values;
    // IQ1 has none, but the last bit of its index chooses among levels as a sign does.
    static constexpr bool has_signs = scheme.code_bits > 0;
    static constexpr int table_bits = scheme.codebook.index_bits - (has_signs ? 0 : 1);
    static constexpr int steps = step_values * entry_steps;

public:
    TARUCA_INLINE static bool usable() {
        return __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512bitalg");
    }

    // Calls `use(step, strip, levels)` for each step in turn of one group. `lines` are those of the first
    // strip.
    template <class Use>
    TARUCA_INLINE static void for_each_step(const std::byte* lines, int64_t strip_stride, size_t group,
                                            const Use& use) {
        TARUCA_UNROLL for (int first = 0; first < 8; first += steps) {
            const PermutedLine line(lines, strip_stride, group, first);
            TARUCA_UNROLL for (int step = first; step < first + steps; ++step) {
                TARUCA_UNROLL for (int strip = 0; strip < strips; ++strip) {
                    use(step, strip, line.levels(strip, step));
                }
            }
        }
    }

private:
    TARUCA_INLINE PermutedLine(const std::byte* lines, int64_t strip_stride, size_t group, int first_step) {
        const size_t index_step = group * (8 / steps) + first_step / steps;
        const size_t place = index_step * layout.high_indices.bits;
        Indices indices{};
        TARUCA_UNROLL for (int strip = 0; strip < strips; ++strip, lines += strip_stride) {
            const auto line = [lines](size_t number)
                                  TARUCA_INLINE_LAMBDA { return load<Words>(lines + number * vector_bytes); };
            indices.low[strip] = line(layout.low_indices.first_line + index_step);
            if (table_bits > 8)
                indices.high[strip] =
                    line(layout.high_indices.first_line + place / 8) >> broadcast_word(place % 8);
            signs_[strip] = has_signs ? line(layout.codes.first_line + group) : indices.high[strip];
        }
        const uint8_t* table = whole_table;
        asm volatile("" : "+r"(table));  // or g++ copies it to the stack
        if constexpr (table_bits < codebook_planes::min_ranked_bits) {
            entries_ = look_up<table_bits, 2, 1 << table_bits>(table, indices);
            if (entry_steps == 1) join_planes();
        } else {
            entries_ = look_up<table_bits, 1>(table, indices);
            find_second_bytes(table + (1 << table_bits), indices);
        }
    }

    // `step` counts from the group's start.
    TARUCA_INLINE Words levels(int strip, int step) const {
        const Words(&planes)[2] = entries_.planes[strip];
        const int entry_bit = step / entry_steps % step_values * 8;
        const Words codes = entry_steps == 2
                                ? windows(planes[step % 2], entry_bit - signs_at_once, 0x06040200)
                                : windows(planes[step % 2], entry_bit / 16 * 16 - signs_at_once, 0x0C080400);
        Words signs = has_signs ? signs_[strip] >> (step - step % signs_at_once) : signs_[strip];
        if (type == TensorType::iq1_m) signs = windows(signs, entry_bit, 0);  // iq1_s has one for the group
        static constexpr LevelTables tables = level_tables();
        return permute(load<Words>(tables.bytes[has_signs ? step % signs_at_once : table_bits - 8]),
                       select(in_each_byte((1 << signs_at_once) - 1), signs, codes));
    }

    // Six bits choose a level: several steps' signs and, above them, a code. Each table heeds one sign.
    static constexpr int signs_at_once = entry_steps == 2 ? 4 : 3;
    struct LevelTables {
        alignas(vector_bytes) uint8_t bytes[signs_at_once][vector_bytes];
    };
    static constexpr LevelTables level_tables() {
        LevelTables tables{};
        const int bias = arithmetic_of(scheme).bias;
        for (int sign = 0; sign < signs_at_once; ++sign) {
            for (int bits = 0; bits < vector_bytes; ++bits)
                tables.bytes[sign][bits] =
                    scheme.level(bits >> signs_at_once | (bits >> sign & 1) << 3) + bias;
        }
        return tables;
    }

    struct Indices {
        Words low[strips];
        Words high[strips];
    };
    struct Entries {
        Words planes[strips][2];
    };

    // Where both bytes of an entry serve one step, they go side by side: even entries first, and then odd
    // ones.
    TARUCA_INLINE void join_planes() {
        TARUCA_UNROLL for (auto& planes : entries_.planes) {
            const Words even = select(0x00FF00FF, planes[0], planes[1] << 8);
            planes[1] = select(0x00FF00FF, planes[0] >> 8, planes[1]);
            planes[0] = even;
        }
    }

    // See min_ranked_bits.
    TARUCA_INLINE void find_second_bytes(const uint8_t* table, const Indices& indices) {
        constexpr int runs = 1 << (table_bits - 3);
        Indices of_runs{};
        TARUCA_UNROLL for (int strip = 0; strip < strips; ++strip) {
            of_runs.low[strip] =
                select(in_each_byte(0x1F), indices.low[strip] >> 3, indices.high[strip] << 5);
        }
        const Entries found = look_up<table_bits - 3, 2, runs>(table, of_runs);
        Indices ranks{};
        TARUCA_UNROLL for (int strip = 0; strip < strips; ++strip) {
            const auto up_to_own = as<Words>(_mm512_set1_epi64(static_cast<int64_t>(0xFF7F3F1F0F070301)));
            Words changes = found.planes[strip][1] & permute(up_to_own, indices.low[strip]);
            asm("vpopcntb %0, %0" : "+v"(changes));
            ranks.low[strip] = found.planes[strip][0] + changes;
        }
        const Entries seconds = look_up<7, 1>(table + 2 * runs, ranks);
        TARUCA_UNROLL for (int strip = 0; strip < strips; ++strip) {
            entries_.planes[strip][1] = seconds.planes[strip][0];
        }
    }

    // The bits of `chosen` where those of `mask` are set, and elsewhere those of `other`.
    TARUCA_INLINE static Words select(uint32_t mask, Words chosen, Words other) {
        return as<Words>(_mm512_ternarylogic_epi32(as<__m512i>(chosen), as<__m512i>(other),
                                                   as<__m512i>(broadcast_word(mask)), 0xE4));
    }

    // By the lowest six bits of each byte.
    TARUCA_INLINE static Words permute(Words table, Words indices) {
        Words result;
        asm("vpermb %2, %1, %0" : "=v"(result) : "v"(indices), "v"(table));
        return result;
    }

    // Indices where `chosen` is set become the bytes that their lowest seven bits find. The others stay.
    TARUCA_INLINE static Words permute_some(const uint8_t* table, Words indices, __mmask64 chosen) {
        asm("vpermi2b %2, %1, %0%{%3%}"
            : "+v"(indices)
            : "v"(load<Words>(table)), "v"(load<Words>(table + vector_bytes)), "Yk"(chosen));
        return indices;
    }

    // In the part of each plane that the lowest `bits` bits of an index reach.
    template <int bits, int planes, int plane_bytes = 0>
    TARUCA_INLINE static Entries look_up(const uint8_t* table, const Indices& indices) {
        if constexpr (bits <= 8) {
            Entries result{};
            TARUCA_UNROLL for (int strip = 0; strip < strips; ++strip) {
                const __mmask64 is_later =
                    bits == 8 ? _mm512_movepi8_mask(as<__m512i>(indices.low[strip])) : 0;
                TARUCA_UNROLL for (int plane = 0; plane < planes; ++plane) {
                    const uint8_t* const bytes = table + plane * plane_bytes;
                    const Words early = permute_some(bytes, indices.low[strip], _knot_mask64(is_later));
                    result.planes[strip][plane] =
                        bits == 8 ? permute_some(bytes + 128, early, is_later) : early;
                }
            }
            return result;
        } else {
            constexpr int bit = bits - 1;
            Entries result = look_up<bit, planes, plane_bytes>(table, indices);
            const Entries later = look_up<bit, planes, plane_bytes>(table + (1 << bit), indices);
            TARUCA_UNROLL for (int strip = 0; strip < strips; ++strip) {
                const __mmask64 is_later =
                    _mm512_test_epi8_mask(as<__m512i>(indices.high[strip]),
                                          as<__m512i>(broadcast_word(in_each_byte(1) << (bit - 8))));
                TARUCA_UNROLL for (int plane = 0; plane < planes; ++plane) {
                    Words& bytes = result.planes[strip][plane];
                    bytes = as<Words>(_mm512_mask_blend_epi8(is_later, as<__m512i>(bytes),
                                                             as<__m512i>(later.planes[strip][plane])));
                }
            }
            return result;
        }
    }

    // The instruction counts bits round a pair of lanes.
    TARUCA_INLINE static __m512i places(int start, uint32_t offsets) {
        const uint64_t first = in_each_byte(start + 64) + offsets;
        return _mm512_set1_epi64(static_cast<int64_t>(first | (first + in_each_byte(32)) << 32));
    }

    // Each byte of a lane becomes the eight bits of that lane from `start` plus its byte of `offsets`.
    TARUCA_INLINE static Words windows(Words bits, int start, uint32_t offsets) {
        Words result;
        asm("vpmultishiftqb %2, %1, %0" : "=v"(result) : "v"(places(start, offsets)), "v"(bits));
        return result;
    }

    Entries entries_;
    Words signs_[strips];
};

#endif

}  // namespace taruca::cpu::TARUCA_ISA
