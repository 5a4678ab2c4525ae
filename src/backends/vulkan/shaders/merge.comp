#version 460
#define ARGUMENTS AttendArguments
#include "common.glsl"
#include "segments.glsl"

void run() {
    const int line = workgroup;
    const int row = line / the.heads;
    const int first = first_of_wave(row);
    const ivec2 seen = visible_to(row) / segment_positions - first;
    Floats totals = line_of(the.totals, line, 2);
    Floats target = line_of(the.target, line, the.value_size);
    const vec2 before = the.wave_first == 0 ? first_total(line % the.heads) : vec2(totals.at[0], totals.at[1]);

    vec2 total = before;
    EACH(column, the.value_size) {
        total = before;
        float sum = the.wave_first == 0 ? 0 : target.at[column];
        for (int place = max(seen.x, 0); place <= min(seen.y, the.wave_size - 1); ++place) {
            Floats partial = partial_of(line, place);
            const vec2 segment = vec2(partial.at[the.value_size], partial.at[the.value_size + 1]);
            sum = blend(sum, partial.at[column], merge_total(total, segment));
        }
        target.at[column] = the.last_wave != 0 ? finished(sum, total) : sum;
    }
    memoryBarrierBuffer();
    barrier();
    if (thread == 0) {
        totals.at[0] = total.x;
        totals.at[1] = total.y;
    }
}
