#version 460
#define ARGUMENTS ConvolveArguments
#include "common.glsl"
#include "functions.glsl"

const int taps = kernel_size;

void run() {
    const int parts = divide_rounding_up(the.width, workgroup_size);
    const SequenceEntry sequence = Sequences(the.sequences).at[workgroup / parts];
    const int column = workgroup % parts * workgroup_size + thread;
    if (column >= the.width) return;

    float weights[taps];
    float latest[taps];  // between rows, the state is all but the first
    [[unroll]] for (int tap = 0; tap < taps; ++tap) {
        weights[tap] = Floats(the.weights).at[tap * the.width + column];
        const bool known = tap > 0 && sequence.state != none;
        latest[tap] = known ? Floats(sequence.state + the.state_at).at[(tap - 1) * the.width + column] : 0;
    }
    const float bias = element(the.bias, column, 0);

    for (int row = sequence.first; row < sequence.first + sequence.count; ++row) {
        Floats values = line_of(the.values, row, the.width);
        [[unroll]] for (int tap = 1; tap < taps; ++tap)
            latest[tap - 1] = latest[tap];
        latest[taps - 1] = values.at[column];
        precise float sum = bias;
        [[unroll]] for (int tap = 0; tap < taps; ++tap)
            sum = fma(weights[tap], latest[tap], sum);
        values.at[column] = evaluate(the.function, sum, 1);

        const Address saved = Rows(the.rows).at[row].saved_state;
        if (saved == none) continue;
        [[unroll]] for (int tap = 1; tap < taps; ++tap)
            Floats(saved + the.state_at).at[(tap - 1) * the.width + column] = latest[tap];
    }
}
