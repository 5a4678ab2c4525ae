// Unpacks weights of any type. backends/gpu/weight_layout.h has the layout, and tensor/scheme.h the formula.
// A type is the constants below, so the driver's compiler leaves only that type's few instructions.

layout(constant_id = 1) const int number_format = 0;
const int format_f32 = 0, format_halves = 1, format_quantized = 2;
const bool quantized = number_format == format_quantized;

// Planes
layout(constant_id = 2) const int code_bits = 0;
layout(constant_id = 3) const int high_code_bits = 0;
layout(constant_id = 4) const int index_bits = 0;
layout(constant_id = 5) const int high_index_bits = 0;
layout(constant_id = 6) const int sub_scale_bits = 0;
layout(constant_id = 7) const int scale_bits = 0;

// Scheme
layout(constant_id = 8) const int block_groups = 1;
layout(constant_id = 9) const bool in_halves = false;  // each 16 values have a scale of their own
layout(constant_id = 10) const int offset_format = 0;  // 1 for a half, 2 for zero points
layout(constant_id = 11) const int scale_format = 0;
layout(constant_id = 12) const float unit = 1;
layout(constant_id = 13) const int sub_scale_step = 1;
layout(constant_id = 14) const int sub_scale_base = 0;
layout(constant_id = 15) const uint zero = 0;
layout(constant_id = 16) const uint levels_0 = 0;  // four bytes each; all 0 without a table
layout(constant_id = 17) const uint levels_4 = 0;
layout(constant_id = 18) const uint levels_8 = 0;
layout(constant_id = 19) const uint levels_12 = 0;
const bool has_offset = offset_format != 0;

// 8 floats, or 32 signed bytes with a scale and an offset for each half. An input has its scaled sum in the
// place of the offset.
struct Group {
    uvec4 low;
    uvec4 high;
    vec4 factors;
};
const Group empty_group = Group(uvec4(0), uvec4(0), vec4(0));

shared uint level_table[16];

// Every thread must call it, before any unpacks.
void load_levels() {
    if (levels_0 == 0) return;
    if (thread < 16)
        level_table[thread] =
            uvec4(levels_0, levels_4, levels_8, levels_12)[thread / 4] >> (thread % 4 * 8) & 0xFF;
    barrier();
}

// One output's row.
struct WeightRow {
    Address strip;
    uint lane;
};

WeightRow row_of(Matrix matrix, int layer, int index) {
    const uint strip =
        layer * divide_rounding_up(matrix.outputs, strip_outputs) + uint(index) / strip_outputs;
    return WeightRow(matrix.address + Address(strip) * Address(uint(matrix.strip_bytes)),
                     uint(index) % strip_outputs);
}

float scale_of(Matrix matrix, WeightRow row) {
    if (number_format != format_halves) return 1;
    return Floats(row.strip + (matrix.row_scales_at + 4 * row.lane)).at[0];
}

// Of up to 128 bits. Above a narrower one there may be anything. An index would cost 64-bit arithmetic, where
// an unsigned offset is part of the load.
uvec4 read_cell(WeightRow row, int plane_at, int bits, uint group) {
    const uint cell = group * strip_outputs + row.lane;
    const Address place = row.strip + (plane_at + (bits >= 32 ? cell * (bits / 8) : cell * bits >> 5 << 2));
    if (bits == 0) return uvec4(0);
    if (bits == 128) return Pieces(place).at[0];
    if (bits == 64) return uvec4(WordPairs(place).at[0], 0, 0);
    return uvec4(Words(place).at[0] >> (cell * bits & 31), 0, 0, 0);
}

uint field(uint word, int index, int bits) {
    return bitfieldExtract(word, index * bits, bits);
}

// Words `first` to `first + 3` of a plane of 1, 2 or 4 bits a value.
uvec4 spread(uvec4 cell, int bits, int first) {
    const uint mask = ((1u << bits) - 1) * 0x01010101u;
    if (bits == 4) return cell >> first & mask;
    if (bits == 2) return cell.xyxy >> (first + uvec4(0, 0, 2, 2)) & mask;
    return cell.xxxx >> (first + uvec4(0, 1, 2, 3)) & mask;
}

// Words `first` to `first + 3` of the codes that a codebook gives.
uvec4 look_up(Address codebook, uvec2 indices, uint high_indices, int first) {
    const int entries = max(index_bits / 8, 4);
    uvec4 codes;
    [[unroll]] for (int word = 0; word < 4; ++word) {
        const int entry = (first + word) * entries / 8;
        uint index = field(entry < 4 ? indices.x : indices.y, entry % 4, 8);
        if (high_index_bits > 0) index |= field(high_indices, entry, high_index_bits / entries) << 8;
        codes[word] = Words(codebook).at[index] >> (entries == 4 ? word % 2 * 4 : 0) & 0x0F0F0F0Fu;
    }
    return codes;
}

uvec4 levels_of(uvec4 codes) {
    if (levels_0 == 0) return zero == 0 ? codes : (codes + (128 - zero) * 0x01010101u) ^ 0x80808080u;
    uvec4 levels = uvec4(0);
    [[unroll]] for (int word = 0; word < 4; ++word) {
        [[unroll]] for (int place = 0; place < 4; ++place)
            levels[word] |= level_table[field(codes[word], place, 8)] << (8 * place);
    }
    return levels;
}

// The cases are ScaleFormat's. Seven places up, E4M3's fields are a half's, but for the exponent's bias.
vec4 factors_of(uint scales, uint sub_scales) {
    precise vec4 factors;
    if (scale_format == 0) {
        factors = from_halves(scales).xyxy * vec2(unit, 1).xyxy;
        if (offset_format == 2) {
            const bool is_point = (scales & 0x7C000000u) == 0x7C000000u;
            factors.yw = vec2(factors.x * (float(zero) - (is_point ? float(field(scales, 2, 8)) : 0)) +
                              (is_point ? 0 : factors.y * unit));
        }
    } else if (scale_format == 1) {
        factors = vec4(uintBitsToFloat(max(field(scales, 0, 8) << 23, 1u << 22)) * unit);
    } else {
        factors = from_halves(field(scales, 0, 8) << 7 | field(scales, 1, 8) << 23).xxyy * (256 * unit);
    }
    if (sub_scale_bits > 0) {
        const int fields = has_offset ? 2 : 1;
        const int bits = sub_scale_bits / fields / (in_halves ? 2 : 1);
        [[unroll]] for (int part = 0; part < 2; ++part) {
            const int first = in_halves ? part * fields : 0;
            factors[2 * part] *= float(sub_scale_step * int(field(sub_scales, first, bits)) + sub_scale_base);
            if (has_offset) factors[2 * part + 1] *= float(field(sub_scales, first + 1, bits));
        }
    }
    return has_offset ? factors : vec4(factors.x, 0, factors.z, 0);
}

// What is subnormal in a scaled row is too small to matter.
uvec4 widen(uvec2 pairs) {
    return floatBitsToUint(vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y)));
}

uint read_scales(Matrix matrix, WeightRow row, uint group) {
    return read_cell(row, matrix.scales_at, scale_bits, group / uint(block_groups)).x;
}

Group unpack_weights(Matrix matrix, WeightRow row, uint group, uint scales) {
    Group result = empty_group;
    if (code_bits == 256) {
        result.low = read_cell(row, 0, 128, 2 * group);
        result.high = read_cell(row, 0, 128, 2 * group + 1);
    } else if (code_bits > 0) {
        const uvec4 cell = read_cell(row, 0, code_bits, group);
        result.low = quantized ? spread(cell, code_bits / 32, 0) : widen(cell.xy);
        result.high = quantized ? spread(cell, code_bits / 32, 4) : widen(cell.zw);
    }
    if (!quantized) return result;

    if (high_code_bits > 0) {
        const uvec4 cell = read_cell(row, matrix.high_codes_at, high_code_bits, group);
        result.low |= spread(cell, high_code_bits / 32, 0) << (code_bits / 32);
        result.high |= spread(cell, high_code_bits / 32, 4) << (code_bits / 32);
    }
    if (index_bits > 0) {
        const uvec2 indices = read_cell(row, matrix.indices_at, index_bits, group).xy;
        const uint high_indices = read_cell(row, matrix.high_indices_at, high_index_bits, group).x;
        result.low = result.low << 3 | look_up(matrix.codebook, indices, high_indices, 0);
        result.high = result.high << 3 | look_up(matrix.codebook, indices, high_indices, 4);
    }
    return Group(levels_of(result.low), levels_of(result.high),
                 factors_of(scales, read_cell(row, matrix.sub_scales_at, sub_scale_bits, group).x));
}
