#version 460
#define ARGUMENTS MatmulArguments
#include "common.glsl"
#include "matmul.glsl"

// Bound by reading weights. A workgroup streams one strip, with a thread for each output and slice.
shared float slice_sums[tile_size * workgroup_size];

void run() {
    const Tile tile = own_tile();
    if (tile.count == 0) return;
    load_levels();
    const int column = the.first_output + workgroup / the.tile_count * strip_outputs + thread % strip_outputs;
    const WeightRow row = row_of(the.matrix, tile.layer, column);
    InputLine lines[tile_size];
    float sums[tile_size];
    [[unroll]] for (int place = 0; place < tile_size; ++place) {
        lines[place] = inputs_of(item_of(tile, place));
        sums[place] = 0;
    }

    // Two groups at a time keep twice the loads in flight.
    int group = thread / strip_outputs * the.matrix.slice_groups;
    for (const int end = min(group + the.matrix.slice_groups, the.matrix.groups); group < end; group += 2) {
        const int next = min(group + 1, end - 1);
        const Group first = unpack_weights(the.matrix, row, group);
        const Group second = unpack_weights(the.matrix, row, next);
        [[unroll]] for (int place = 0; place < tile_size; ++place) {
            const float one = add_group(sums[place], first, read_inputs(lines[place], group));
            const float both = add_group(one, second, read_inputs(lines[place], next));
            sums[place] = next > group ? both : one;
        }
    }

    [[unroll]] for (int place = 0; place < tile_size; ++place)
        slice_sums[place * workgroup_size + thread] = sums[place];
    barrier();
    const int place = thread / strip_outputs;
    if (place >= tile_size) return;
    precise float total = 0;
    [[unroll]] for (int slice = 0; slice < slices; ++slice)
        total += slice_sums[place * workgroup_size + slice * strip_outputs + thread % strip_outputs];
    finish(tile, place, column, total);
}
