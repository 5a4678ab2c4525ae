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
    const int first_column = the.first_output + workgroup / the.tile_count * strip_outputs;
    const int column = first_column + thread % strip_outputs;
    const WeightRow row =
        WeightRow(row_of(the.matrix, tile.layer, first_column).strip, thread % strip_outputs);
    int lines[tile_size];
    float sums[tile_size];
    [[unroll]] for (int place = 0; place < tile_size; ++place) {
        lines[place] = line_of_item(item_of(tile, place));
        sums[place] = 0;
    }

    // Two groups at a time keep twice the loads in flight. In larger blocks they share their scales.
    int group = thread / strip_outputs * the.matrix.slice_groups;
    for (const int end = min(group + the.matrix.slice_groups, the.matrix.groups); group < end; group += 2) {
        const bool has_next = block_groups > 1 || group + 1 < end;
        const int next = has_next ? group + 1 : group;
        const uint scales = read_scales(the.matrix, row, group);
        const Group first = unpack_weights(the.matrix, row, group, scales);
        const Group second = unpack_weights(the.matrix, row, next,
                                            block_groups > 1 ? scales : read_scales(the.matrix, row, next));
        [[unroll]] for (int place = 0; place < tile_size; ++place) {
            const float one = add_group(sums[place], first, read_inputs(lines[place], group));
            const float both = add_group(one, second, read_inputs(lines[place], next));
            sums[place] = has_next ? both : one;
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
