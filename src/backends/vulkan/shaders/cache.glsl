// Finding and reading keys and values. backends/gpu/page_layout.h has the layout.

layout(constant_id = 1) const int cache_type = 0;  // a TensorType
const int type_f32 = 0, type_f16 = 1, type_q4_0 = 2, type_q8_0 = 8;
const int page_positions = 32;

// One head at one position.
struct Slot {
    Address head;
    int position;
};

Addresses pages_of(CachePart part, Address rows, int row) {
    return Addresses(part.windowed != 0 ? Rows(rows).at[row].window_pages : Rows(rows).at[row].full_pages);
}

Slot slot_of(CachePart part, Addresses pages, int head, int index) {
    return Slot(pages.at[index >> 5] + part.at + uint(head * part.head_bytes), index & 31);
}

int cell_of(CachePart part, Slot slot, int cell) {
    return cell * part.cell_stride + slot.position * part.position_stride;
}

Shorts scale_of(CachePart part, Slot slot, int block) {
    return Shorts(slot.head + uint(part.scales_at + 2 * (block * page_positions + slot.position)));
}

// Values 4 * quad to 4 * quad + 3.
vec4 read_quad(CachePart part, Slot slot, int quad) {
    const int cell = cell_of(part, slot, cache_type == type_q4_0 ? quad >> 1 : quad);
    if (cache_type == type_f32) return uintBitsToFloat(Pieces(slot.head).at[cell]);
    if (cache_type == type_f16) {
        const uvec2 pairs = WordPairs(slot.head).at[cell];
        return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y));
    }
    const int word = Ints(slot.head).at[cell];
    const ivec4 levels = cache_type == type_q8_0
                             ? ivec4(word) << ivec4(24, 16, 8, 0) >> 24
                             : (ivec4(word >> (quad & 1) * 4) >> ivec4(0, 8, 16, 24) & 15) - 8;
    return vec4(levels) * from_halves(uint(scale_of(part, slot, quad >> 3).at[0])).x;
}
