#pragma once

#include "backends/cuda/kernels/common.h"
#include "backends/gpu/weight_layout.h"

// Unpacks weights of any type. backends/gpu/weight_layout.h has the layout, and tensor/scheme.h the formula.
// A cell's words t and t + 4 are what a tensor core wants from lane t of four, so nothing changes lanes.
namespace taruca::cuda {

enum Plane {
    codes_plane,
    high_codes_plane,
    indices_plane,
    high_indices_plane,
    sub_scales_plane,
    scales_plane
};
constexpr int plane_count = 6;

// What device code may know of a type: its Scheme and Planes without their pointers.
struct Format {
    std::array<int, plane_count> bits;  // of a cell, which is also the bytes of a strip's eight
    bool quantized = false;
    int block_groups = 1;
    bool in_halves = false;  // each 16 weights have a scale of their own
    int input_block = 0;     // see InputArguments
    bool has_offset = false;
    bool has_zero_points = false;
    ScaleFormat scale_format = ScaleFormat::half;
    float unit = 1;
    int sub_scale_step = 1;
    int sub_scale_base = 0;
    uint32_t zero = 0;
    bool has_levels = false;
    std::array<uint32_t, 4> levels{};  // a byte each

    // For a run of groups that is whole blocks, or lies within one.
    constexpr int plane_bytes(int plane, int groups) const {
        return bits[plane] * (plane == scales_plane ? parts_of(groups, block_groups) : groups);
    }

    // Of a strip's chunk, with its planes back to back.
    constexpr int bytes_before(int plane) const {
        int bytes = 0;
        for (int earlier = 0; earlier < plane; ++earlier) bytes += plane_bytes(earlier, chunk_groups);
        return bytes;
    }
    constexpr int chunk_bytes() const { return bytes_before(plane_count); }
    constexpr int staged_bytes() const { return parts_of(chunk_bytes(), line_bytes) * line_bytes; }
};

consteval Format format_of(TensorType type) {
    const Planes planes = planes_of(type);
    Format format{{planes.codes, planes.high_codes, planes.indices, planes.high_indices, planes.sub_scales,
                   planes.scales}};
    format.input_block = fused_input_block(type);
    if (!is_quantized(type)) return format;
    const Scheme scheme = scheme_of(type);
    format.quantized = true;
    format.block_groups = parts_of(scheme.block_values, 32);
    format.in_halves = scheme.sub_block_values == 16;
    format.has_offset = scheme.has_offset;
    format.has_zero_points = scheme.has_zero_points;
    format.scale_format = scheme.scale_format;
    format.unit = scheme.unit;
    format.sub_scale_step = scheme.sub_scale_step;
    format.sub_scale_base = scheme.sub_scale_base;
    format.zero = scheme.zero;
    format.has_levels = scheme.levels != nullptr;
    for (int code = 0; format.has_levels && code < 16; ++code)
        format.levels[code / 4] |= uint32_t{static_cast<uint8_t>(scheme.level(code))} << (code % 4 * 8);
    return format;
}

// A strip's planes, from some group on.
using Strip = std::array<Bytes, plane_count>;

template <TensorType type>
TARUCA_DEVICE Strip strip_in(const Matrix& matrix, int layer, int number, int group) {
    constexpr Format format = format_of(type);
    const Bytes start = line_of<std::byte>(
        matrix.address, layer * parts_of(matrix.outputs, strip_outputs) + number, matrix.strip_bytes);
    return {start + group * format.bits[codes_plane],
            start + (matrix.high_codes_at + group * format.bits[high_codes_plane]),
            start + (matrix.indices_at + group * format.bits[indices_plane]),
            start + (matrix.high_indices_at + group * format.bits[high_indices_plane]),
            start + (matrix.sub_scales_at + group * format.bits[sub_scales_plane]),
            start + (matrix.scales_at + group / format.block_groups * format.bits[scales_plane])};
}

// A copy of a chunk, in shared memory.
template <TensorType type>
TARUCA_DEVICE Strip staged_strip(Bytes start) {
    constexpr Format format = format_of(type);
    Strip strip;
    TARUCA_UNROLL()
    for (int plane = 0; plane < plane_count; ++plane) strip[plane] = start + format.bytes_before(plane);
    return strip;
}

// Where a lane reads: which of a strip's 8 outputs, and which quarter of each of its groups.
struct Seat {
    int output;
    int quarter;
};

TARUCA_DEVICE Seat own_seat() {
    return {lane() >> 2, lane() & 3};
}

// Word `word` of a cell, or all of a narrower one.
template <int bits>
TARUCA_DEVICE uint32_t read_cell(Bytes plane, int group, int output, int word = 0) {
    const int cell = group * strip_outputs + output;
    if constexpr (bits >= 32) return plane.as<uint32_t>()[cell * (bits / 32) + word];
    if constexpr (bits == 16) return plane.as<uint16_t>()[cell];
    if constexpr (bits == 8) return plane.as<uint8_t>()[cell];
    if constexpr (bits == 4) return plane.as<uint8_t>()[cell >> 1] >> (output & 1) * 4 & 15;
    return 0;
}

constexpr uint32_t field(uint32_t word, int index, int bits) {
    return word >> (index * bits) & ((1U << bits) - 1);
}

// From a plane of 1, 2 or 4 bits a value: word t in the low half of each byte, and word t + 4 in the high.
template <int cell_bits>
TARUCA_DEVICE uint32_t read_nibbles(Bytes plane, int group, Seat seat) {
    constexpr int bits = cell_bits / 32;
    if constexpr (bits == 0) {
        return 0;
    } else {
        const int word = seat.quarter & (bits - 1);
        return read_cell<cell_bits>(plane, group, seat.output, word) >> (seat.quarter - word) &
               ((1U << bits) - 1) * 0x11111111U;
    }
}

// The same, of the codes that a codebook gives.
template <TensorType type>
TARUCA_DEVICE uint32_t look_up_nibbles(const Strip& strip, Address codebook, int group, Seat seat) {
    constexpr Format format = format_of(type);
    constexpr int entries = format.bits[indices_plane] / 8;
    constexpr int high_bits = format.bits[high_indices_plane];
    const uint32_t high = read_cell<high_bits>(strip[high_indices_plane], group, seat.output);
    uint32_t nibbles = 0;
    TARUCA_UNROLL()
    for (int half = 0; half < 2; ++half) {
        const int entry = (seat.quarter + 4 * half) * entries >> 3;
        const uint32_t low =
            strip[indices_plane].as<uint8_t>()[(group * strip_outputs + seat.output) * entries + entry];
        const uint32_t codes = global<uint32_t>(codebook)[low | field(high, entry, high_bits / entries) << 8];
        nibbles |= (codes >> (entries == 4 ? (seat.quarter & 1) * 4 : 0) & 0x0F0F0F0FU) << 4 * half;
    }
    return nibbles;
}

// A table of 16 bytes is two permutations of 8, and a third that chooses between them.
template <TensorType type>
TARUCA_DEVICE Words2 look_up_levels(uint32_t nibbles) {
    constexpr Format format = format_of(type);
    Words2 mixed;
    TARUCA_UNROLL()
    for (int half = 0; half < 2; ++half) {
        const uint32_t codes = nibbles >> 16 * half;
        mixed[half] = permute_bytes(permute_bytes(format.levels[0], format.levels[1], codes & 0x7777),
                                    permute_bytes(format.levels[2], format.levels[3], codes & 0x7777),
                                    (codes >> 1 & 0x4444) | 0x3210);
    }
    return {{permute_bytes(mixed[0], mixed[1], 0x6420), permute_bytes(mixed[0], mixed[1], 0x7531)}};
}

// Words t and t + 4 of a group's signed bytes.
template <TensorType type>
TARUCA_DEVICE Words2 read_levels(const Strip& strip, Address codebook, int group, Seat seat) {
    constexpr Format format = format_of(type);
    constexpr int low_bits = format.bits[codes_plane] / 32;
    Words2 codes;
    if constexpr (low_bits == 8) {
        codes = {{read_cell<128>(strip[codes_plane], 2 * group, seat.output, seat.quarter),
                  read_cell<128>(strip[codes_plane], 2 * group + 1, seat.output, seat.quarter)}};
    } else {
        uint32_t low = read_nibbles<32 * low_bits>(strip[codes_plane], group, seat);
        if constexpr (format.bits[indices_plane] > 0)
            low = low << 3 | look_up_nibbles<type>(strip, codebook, group, seat);
        if constexpr (format.has_levels) return look_up_levels<type>(low);
        const uint32_t high =
            read_nibbles<format.bits[high_codes_plane]>(strip[high_codes_plane], group, seat);
        codes = {{(low & 0x0F0F0F0FU) | (high & 0x0F0F0F0FU) << low_bits,
                  (low >> 4 & 0x0F0F0F0FU) | (high & 0xF0F0F0F0U) >> (4 - low_bits)}};
    }
    if constexpr (format.zero != 0) {
        // Adding 128 - zero carries into no other byte.
        codes[0] = (codes[0] + (128 - format.zero) * 0x01010101U) ^ 0x80808080U;
        codes[1] = (codes[1] + (128 - format.zero) * 0x01010101U) ^ 0x80808080U;
    }
    return codes;
}

// The stored sub-scale of a group's half, or if `part` is 1 its sub-offset.
template <TensorType type>
TARUCA_DEVICE uint32_t read_sub_field(const Strip& strip, int group, int output, int half, int part) {
    constexpr Format format = format_of(type);
    constexpr int cell_bits = format.bits[sub_scales_plane];
    constexpr int parts = format.has_offset ? 2 : 1;
    constexpr int fields = parts * (format.in_halves ? 2 : 1);
    const int index = (format.in_halves ? half * parts : 0) + part;
    if constexpr (cell_bits == 8 * fields) {
        return strip[sub_scales_plane].as<uint8_t>()[(group * strip_outputs + output) * fields + index];
    } else {
        return field(read_cell<cell_bits>(strip[sub_scales_plane], group, output), index, cell_bits / fields);
    }
}

template <TensorType type>
TARUCA_DEVICE int read_sub_scale(const Strip& strip, int group, int output, int half) {
    constexpr Format format = format_of(type);
    return format.sub_scale_step * static_cast<int>(read_sub_field<type>(strip, group, output, half, 0)) +
           format.sub_scale_base;
}

// A weight is scale * level + offset, with those of its half of the group.
struct WeightFactors {
    std::array<float, 2> scales;
    std::array<float, 2> offsets;
};

// The strip must start with a block, unless `group` is 0.
template <TensorType type>
TARUCA_DEVICE WeightFactors read_factors(const Strip& strip, int group, int output) {
    constexpr Format format = format_of(type);
    const uint32_t scales =
        read_cell<format.bits[scales_plane]>(strip[scales_plane], group / format.block_groups, output);
    WeightFactors factors;
    TARUCA_UNROLL()
    for (int half = 0; half < 2; ++half) {
        float scale = from_half(scales) * format.unit;
        if constexpr (format.scale_format == ScaleFormat::e8m0)
            scale = bits_as<float>(larger(scales << 23, 1U << 22)) * format.unit;
        // Seven places up, E4M3's fields are a half's, but for the exponent's bias.
        if constexpr (format.scale_format == ScaleFormat::e4m3)
            scale = from_half(field(scales, half, 8) << 7) * (256 * format.unit);
        float offset = format.has_offset ? from_half(scales >> 16) : 0;
        if constexpr (format.has_zero_points) {
            constexpr auto zero = static_cast<float>(format.zero);
            offset = (scales >> 16 & zero_point_mark) == zero_point_mark
                         ? scale * (zero - static_cast<float>(field(scales, 2, 8)))
                         : scale * zero + offset * format.unit;
        }
        if constexpr (format.bits[sub_scales_plane] > 0) {
            scale *= static_cast<float>(read_sub_scale<type>(strip, group, output, half));
            if (format.has_offset)
                offset *= static_cast<float>(read_sub_field<type>(strip, group, output, half, 1));
        }
        factors.scales[half] = scale;
        factors.offsets[half] = offset;
    }
    return factors;
}

// Values 2t and 2t + 1 of a group of floats, as the bits of float32.
template <TensorType type>
TARUCA_DEVICE Words2 read_floats(const Strip& strip, int group, Seat seat) {
    if constexpr (type == TensorType::f32) {
        const int piece = (2 * group + (seat.quarter >> 1)) * strip_outputs + seat.output;
        return strip[codes_plane].as<Words2>()[2 * piece + (seat.quarter & 1)];
    } else {
        const uint32_t pair = read_cell<128>(strip[codes_plane], group, seat.output, seat.quarter);
        return {{bits_as<uint32_t>(from_half(pair)), bits_as<uint32_t>(from_half(pair >> 16))}};
    }
}

// From those of this output on, to its strip's end. The matrix must have them.
TARUCA_DEVICE Floats row_scales_of(const Matrix& matrix, int layer, int output) {
    const int strip = layer * parts_of(matrix.outputs, strip_outputs) + output / strip_outputs;
    return (line_of<std::byte>(matrix.address, strip, matrix.strip_bytes) + matrix.row_scales_at)
               .as<float>() +
           output % strip_outputs;
}

// A thread takes a quarter of a group of a row.
template <TensorType type>
struct EmbedKernel : KernelOf<EmbedArguments> {
    static constexpr bool quantized = is_quantized(type);
    static constexpr int own_values = group_values(type) / 4;

    static TARUCA_DEVICE std::array<float, own_values> look_up(const Matrix& table, int key, int group,
                                                               int quarter) {
        const Strip strip = strip_in<type>(table, 0, key / strip_outputs, group);
        const Seat seat{key % strip_outputs, quarter};
        if constexpr (quantized) {
            const Words2 levels = read_levels<type>(strip, table.codebook, 0, seat);
            const WeightFactors factors = read_factors<type>(strip, 0, seat.output);
            std::array<float, own_values> values;
            TARUCA_UNROLL()
            for (int own = 0; own < own_values; ++own) {
                const auto level = static_cast<float>(static_cast<int8_t>(levels[own / 4] >> own % 4 * 8));
                values[own] = factors.scales[own / 4] * level + factors.offsets[own / 4];
            }
            return values;
        } else {
            const auto values = bits_as<std::array<float, own_values>>(read_floats<type>(strip, 0, seat));
            const float scale = table.row_scales_at != 0 ? row_scales_of(table, 0, key)[0] : 1;
            return {values[0] * scale, values[1] * scale};
        }
    }

    static TARUCA_DEVICE void run(const EmbedArguments& the, int block) {
        const int cell = block * (workgroup_size / 4) + thread() / 4;
        const int row = cell / the.table.groups;
        const int group = cell % the.table.groups;
        const int quarter = thread() % 4;
        if (row >= the.row_count) return;
        const RowEntry& entry = row_entry(the.rows, row);
        const int key = the.axis < 0 ? entry.token : entry.position[the.axis];
        const int given = the.given_offset < 0 ? 0 : entry.embedding_size;
        std::array<float, own_values> values{};
        if (given == 0 && key >= 0 && key < the.table.outputs)
            values = look_up(the.table, key, group, quarter);
        TARUCA_UNROLL()
        for (int own = 0; own < own_values; ++own) {
            const int column =
                quantized ? 32 * group + own / 4 * 16 + 4 * quarter + own % 4 : 8 * group + 2 * quarter + own;
            if (column >= the.table.inputs) continue;
            const int place = the.given_offset + column;
            const float value =
                given > 0 && place < given ? global(entry.embedding)[place] : values[own] * the.scale;
            store(line_of(the.target, row, the.table.inputs), column, value, the.accumulate);
        }
    }
};

}  // namespace taruca::cuda
