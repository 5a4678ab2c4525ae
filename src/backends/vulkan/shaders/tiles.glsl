// Matmuls of many items, which are bound by arithmetic. Two groups of 64 outputs and of the tile's items are
// unpacked into shared memory at a time. A kernel supplies the four functions below.
#include "matmul.glsl"

const int own_sums = tile_outputs * tile_size / workgroup_size;
const int lines = tile_outputs + tile_size;  // of a group: the weights', and then the inputs'

void start_tile();
void stage(int line, Group group);
void multiply(int first_line, inout float sums[own_sums]);
ivec2 position_of(int sum);  // its output and its item, within the tile

void run() {
    const Tile tile = own_tile();
    if (tile.count == 0) return;
    load_levels();
    start_tile();
    const int first_column = the.first_output + workgroup / the.tile_count * tile_outputs;
    const int line = thread % tile_outputs;
    const int part = thread / tile_outputs;
    const WeightRow row = row_of(the.matrix, tile.layer, min(first_column + line, the.matrix.outputs - 1));
    const int inputs = line_of_item(item_of(tile, line));

    precise float totals[own_sums];
    [[unroll]] for (int own = 0; own < own_sums; ++own)
        totals[own] = 0;
    for (int start = 0; start < the.matrix.groups; start += the.matrix.slice_groups) {
        const int end = min(start + the.matrix.slice_groups, the.matrix.groups);
        float sums[own_sums];
        [[unroll]] for (int own = 0; own < own_sums; ++own)
            sums[own] = 0;
        for (int group = start; group < end; group += 2) {
            // The loads start before the barrier, while other threads still multiply.
            const uint next = min(group + part, end - 1);
            const Group next_weights =
                unpack_weights(the.matrix, row, next, read_scales(the.matrix, row, next));
            const Group next_inputs = read_inputs(inputs, next);
            barrier();
            stage(part * lines + line, next_weights);
            if (line < tile_size) stage(part * lines + tile_outputs + line, next_inputs);
            barrier();
            [[dont_unroll]] for (int staged = 0; staged < min(end - group, 2); ++staged)
                multiply(staged * lines, sums);
        }
        [[unroll]] for (int own = 0; own < own_sums; ++own)
            totals[own] += sums[own];
    }

    // The totals move up in turn. An index would put them in memory, and unrolling would copy finish() 32
    // times.
    [[dont_unroll]] for (int own = 0; own < own_sums; ++own) {
        const ivec2 position = position_of(own);
        finish(tile, position.y, first_column + position.x, totals[0]);
        [[unroll]] for (int later = 1; later < own_sums; ++later)
            totals[later - 1] = totals[later];
    }
}
