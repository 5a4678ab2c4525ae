#version 460
#define ARGUMENTS ScanArguments
#include "common.glsl"
#include "functions.glsl"

// Eight threads share a column of the state, and keep it in registers while the rows pass through.
const int key_size = kernel_size;
const int parts = workgroup_size / scan_columns;
const int own_cells = (key_size + parts - 1) / parts;

shared vec3 recalls[workgroup_size];  // key . state, key . key, query . query
shared float outputs[workgroup_size];

void run() {
    const int blocks = divide_rounding_up(the.value_size, scan_columns);
    const int head = workgroup / blocks % the.heads;
    const SequenceEntry sequence = Sequences(the.sequences).at[workgroup / blocks / the.heads];
    const int lane = thread % scan_columns;
    const int part = thread / scan_columns;
    const bool writes = workgroup % blocks * scan_columns + lane < the.value_size;
    const int column = min(workgroup % blocks * scan_columns + lane, the.value_size - 1);
    const int key_head = the.tiled_heads != 0 ? head % the.key_heads : head / (the.heads / the.key_heads);
    const int first_cell = head * key_size * the.value_size + column;
    const float rate = Floats(the.rates).at[head];

    float cells[own_cells];
    [[unroll]] for (int own = 0; own < own_cells; ++own) {
        const int index = own * parts + part;
        const bool known = sequence.state != none && index < key_size;
        cells[own] =
            known ? Floats(sequence.state + the.state_at).at[first_cell + index * the.value_size] : 0;
    }

    for (int row = sequence.first; row < sequence.first + sequence.count; ++row) {
        const int line = row * the.heads + head;
        Floats row_keys = line_of(the.keys, row * the.key_heads + key_head, key_size);
        Floats row_queries = line_of(the.queries, row * the.key_heads + key_head, key_size);
        Floats steps = line_of(the.steps, line, the.steps_by_row != 0 ? key_size : 1);
        const float value = line_of(the.values, line, the.value_size).at[column];
        const float step = softplus(steps.at[0]);

        float keys[own_cells];
        float queries[own_cells];
        [[unroll]] for (int own = 0; own < own_cells; ++own) {
            keys[own] = padded(row_keys, own * parts + part, key_size);
            queries[own] = padded(row_queries, own * parts + part, key_size);
        }
        if (the.steps_by_row != 0) {
            [[unroll]] for (int own = 0; own < own_cells; ++own)
                cells[own] *= exp(rate * softplus(padded(steps, own * parts + part, key_size)));
        } else {
            const float decay = exp(rate * step);
            [[unroll]] for (int own = 0; own < own_cells; ++own)
                cells[own] *= decay;
        }
        vec3 sums = vec3(0);
        [[unroll]] for (int own = 0; own < own_cells; ++own)
            sums += vec3(keys[own] * cells[own], keys[own] * keys[own], queries[own] * queries[own]);
        recalls[thread] = sums;
        barrier();
        sums = vec3(0);
        [[unroll]] for (int other = 0; other < parts; ++other)
            sums += recalls[other * scan_columns + lane];
        const vec2 units = the.unit_length != 0 ? inversesqrt(sums.yz + the.unit_epsilon) : vec2(1);
        const float change =
            units.x * (the.betas != none ? sigmoid(element(the.betas, line, 0)) * (value - units.x * sums.x)
                                         : step * value);

        float sum = 0;
        [[unroll]] for (int own = 0; own < own_cells; ++own) {
            cells[own] += keys[own] * change;
            sum += queries[own] * cells[own];
        }
        outputs[thread] = sum;
        barrier();
        if (part == 0 && writes) {
            [[unroll]] for (int other = 1; other < parts; ++other)
                sum += outputs[other * scan_columns + lane];
            line_of(the.target, line, the.value_size).at[column] =
                the.query_scale * units.y * sum + element(the.skips, head, 0) * value;
        }

        const Address saved = Rows(the.rows).at[row].saved_state;
        if (saved != none && writes) {
            [[unroll]] for (int own = 0; own < own_cells; ++own) {
                const int index = own * parts + part;
                if (index < key_size)
                    Floats(saved + the.state_at).at[first_cell + index * the.value_size] = cells[own];
            }
        }
    }
}
