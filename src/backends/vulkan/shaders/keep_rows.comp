#version 460
#define ARGUMENTS KeepArguments
#include "common.glsl"

// Rows only move up, so going through them in order overwrites none that is still wanted.
void run() {
    const int column = workgroup * workgroup_size + thread;
    if (column >= the.width) return;
    for (int row = 0; row < the.row_count; ++row) {
        const int source = Rows(the.rows).at[row].batch_row;
        line_of(the.values, row, the.width).at[column] = line_of(the.values, source, the.width).at[column];
    }
}
