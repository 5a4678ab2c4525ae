#version 460
#define ARGUMENTS EmbedArguments
#include "common.glsl"
#include "weights.glsl"

const int group_values = quantized ? 32 : 8;

float value_of(Group group, int index) {
    const bool later = index >= group_values / 2;
    const uvec4 words = later ? group.high : group.low;
    if (!quantized) return uintBitsToFloat(words[index % 4]);
    const vec2 factors = later ? group.factors.zw : group.factors.xy;
    return factors.x * bitfieldExtract(int(words[index / 4 % 4]), index % 4 * 8, 8) + factors.y;
}

void run() {
    load_levels();
    const int row = (workgroup * workgroup_size + thread) / the.table.groups;
    const int group = (workgroup * workgroup_size + thread) % the.table.groups;
    if (row >= the.row_count) return;
    Rows rows = Rows(the.rows);
    const int key = the.axis < 0 ? rows.at[row].token : rows.at[row].position[the.axis];
    const int given = the.given_offset < 0 ? 0 : rows.at[row].embedding_size;
    Group weights = empty_group;
    float row_scale = 1;
    if (given == 0 && key >= 0 && key < the.table.outputs) {
        const WeightRow own = row_of(the.table, 0, key);
        weights = unpack_weights(the.table, own, group, read_scales(the.table, own, group));
        row_scale = scale_of(the.table, own);
    }

    [[dont_unroll]] for (int index = 0; index < group_values; ++index) {
        const int column = group * group_values + index;
        if (column >= the.table.inputs) break;
        float value = value_of(weights, index) * row_scale * the.scale;
        if (given > 0 && the.given_offset + column < given)
            value = Floats(rows.at[row].embedding).at[the.given_offset + column];
        store(line_of(the.target, row, the.table.inputs), column, value, the.accumulate);
    }
}
