// What `attend` and `merge` share. Both merge a query's segments in the same order with the same expressions,
// so its bits do not depend on which of them did it.

const float lowest = -3e38;  // stands for the score of a position that cannot be seen

// The first and last index, as Plan::visible() has them.
ivec2 visible_to(int row) {
    Rows rows = Rows(the.rows);
    const int index = rows.at[row].index;
    const int source_length = rows.at[row].source_length;
    if (the.across != 0) return ivec2(0, source_length - 1);
    ivec2 range = ivec2(index < source_length ? 0 : source_length, rows.at[row].last_visible);
    if (the.window > 0)
        range.x = max(range.x, the.chunked != 0 ? index - index % the.window : index - the.window + 1);
    if (the.symmetric != 0) range.y = min(range.y, index + max(the.window - 1, 0));
    return range;
}

int first_of_wave(int row) {
    return visible_to(Rows(the.rows).at[row].run_first).x / segment_positions + the.wave_first;
}

// `line` counts the heads of all rows.
Floats partial_of(int line, int place_in_wave) {
    return line_of(the.partials, line * the.wave_size + place_in_wave, the.value_size + 2);
}

// A total is the largest score so far, and the sum of the weights relative to it.
vec2 first_total(int head) {
    return vec2(element(the.sinks, head, lowest), the.sinks != none ? 1 : 0);
}

float blend(float old, float added, vec2 shares) {
    precise float result = fma(old, shares.x, added * shares.y);
    return result;
}

// Returns the shares, for blend(). A segment that the query cannot see changes nothing.
vec2 merge_total(inout vec2 total, vec2 segment) {
    if (segment.y == 0) return vec2(1, 0);
    const float largest = max(total.x, segment.x);
    precise vec2 shares = exp(max(vec2(total.x, segment.x) - largest, -200));
    total = vec2(largest, blend(total.y, segment.y, shares));
    return shares;
}

float finished(float sum, vec2 total) {
    precise float result = total.y == 0 ? 0 : sum / total.y;
    return result;
}
