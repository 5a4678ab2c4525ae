#pragma once

#include <utility>

#include "backends/cuda/kernels/functions.h"

// The kernels that go value by value, and the recurrent ones, which go row after row.
namespace taruca::cuda {

struct CombineKernel : KernelOf<CombineArguments> {
    static TARUCA_DEVICE void run(const CombineArguments& the, int block) {
        const int runs = parts_of(the.count, the.run);
        const int row = block / runs;
        const int first = block % runs * the.run;
        const Floats source = line_of(the.source, row, the.source_stride);
        const Moments moments = moments_of(the.norm, source + first);
        float scale = the.scale * element(the.learned_scale, 0, 1);
        if (the.adapter >= 0) scale *= lora_scale_of(the.rows, row, the.adapter);
        for (int column = first + thread(); column < smaller(first + the.run, the.count); column += threads) {
            float value =
                soft_cap(the.soft_cap, normalized(the.norm, moments, source[column], column) * scale);
            if (the.gates != 0) {
                const int gate = column / (the.count / the.gate_count);
                value *= evaluate(the.function, line_of(the.gates, row, the.gate_count)[gate]);
            }
            store(line_of(the.target, row, the.target_stride), column, value, the.accumulate);
        }
    }
};

// Rows only move up, so going through them in order overwrites none that is still wanted.
struct KeepRowsKernel : KernelOf<KeepArguments> {
    static TARUCA_DEVICE void run(const KeepArguments& the, int block) {
        const int column = block * threads + thread();
        for (int row = 0; column < the.width && row < the.row_count; ++row) {
            line_of(the.values, row, the.width)[column] =
                line_of(the.values, row_entry(the.rows, row).batch_row, the.width)[column];
        }
    }
};

struct ConvolveLaunch : ConvolveArguments {
    int taps;
};

// A thread takes its column through several rows at a time, while the next ones are on their way.
template <int max_taps>
struct ConvolveKernel : KernelOf<ConvolveLaunch> {
    static constexpr int turn_rows = 8;
    static constexpr int earlier = max_taps - 1;

    struct Turn {
        std::array<float, turn_rows> values;
        Address any_saved;
    };

    static TARUCA_DEVICE void run(const ConvolveLaunch& the, int block) {
        const int parts = parts_of(the.width, threads);
        const SequenceEntry sequence = global<SequenceEntry>(the.sequences)[block / parts];
        const int column = block % parts * threads + thread();
        if (column >= the.width) return;
        // Weights and states have the oldest first, and so has `inputs`.
        const auto aged = [&](Address lines, int count, int age) -> float& {
            return line_of(lines, count - 1 - age, the.width)[column];
        };
        std::array<float, max_taps> weights;
        std::array<float, earlier + turn_rows> inputs;
        TARUCA_UNROLL()
        for (int age = 0; age < max_taps; ++age) {
            weights[age] = age < the.taps ? aged(the.weights, the.taps, age) : 0;
            const bool known = age < the.taps - 1 && sequence.state != 0;
            if (age < earlier)
                inputs[earlier - 1 - age] =
                    known ? aged(sequence.state + the.state_at, the.taps - 1, age) : 0;
        }
        const float bias = element(the.bias, column, 0);

        const int end = sequence.first + sequence.count;
        const auto load = [&](int first) {
            Turn turn{};
            TARUCA_UNROLL()
            for (int row = 0; row < turn_rows; ++row) {
                if (first + row >= end) continue;
                turn.values[row] = line_of(the.values, first + row, the.width)[column];
                turn.any_saved |= row_entry(the.rows, first + row).saved_state;
            }
            return turn;
        };
        Turn next = load(sequence.first);
        TARUCA_UNROLL(1)
        for (int first = sequence.first; first < end; first += turn_rows) {
            const Turn turn = std::exchange(next, load(first + turn_rows));
            std::array<Quad, turn_rows / 4> sums;
            TARUCA_UNROLL()
            for (int row = 0; row < turn_rows; ++row) {
                inputs[earlier + row] = turn.values[row];
                float sum = bias;
                TARUCA_UNROLL()
                for (int age = 0; age < max_taps; ++age)
                    sum = age < the.taps ? fmaf(weights[age], inputs[earlier + row - age], sum) : sum;
                sums[row / 4][row % 4] = sum;
            }
            TARUCA_UNROLL()
            for (Quad& quad : sums) quad = evaluate(the.function, quad);
            TARUCA_UNROLL()
            for (int row = 0; row < turn_rows; ++row) {
                if (first + row < end)
                    line_of(the.values, first + row, the.width)[column] = sums[row / 4][row % 4];
            }
            TARUCA_UNROLL()
            for (int row = 0; turn.any_saved != 0 && row < turn_rows; ++row) {
                const Address saved = first + row < end ? row_entry(the.rows, first + row).saved_state : 0;
                TARUCA_UNROLL()
                for (int age = 0; age < earlier; ++age) {
                    if (saved != 0 && age < the.taps - 1)
                        aged(saved + the.state_at, the.taps - 1, age) = inputs[earlier + row - age];
                }
            }
            TARUCA_UNROLL()
            for (int index = 0; index < earlier; ++index) inputs[index] = inputs[index + turn_rows];
        }
    }
};

struct ScanLaunch : ScanArguments {
    int key_size;
};

// Eight lanes share a column of the state, and keep it in registers while the rows pass through. A warp has
// four whole columns, so it waits for no other.
template <int max_key_size>
struct ScanKernel : KernelOf<ScanLaunch> {
    static constexpr int warp_columns = scan_columns / workgroup_warps;
    static constexpr int parts = warp_size / warp_columns;
    static constexpr int own_cells = max_key_size / parts;
    using Cells = std::array<float, own_cells>;

    struct Inputs {
        Cells key;
        Cells query;
        float value;
        float step;
        float beta;
        Address saved;
    };

    static TARUCA_DEVICE int key_index(int own) { return own * parts + lane() / warp_columns; }
    static TARUCA_DEVICE float over_column(float value) { return over_lanes<Sum, warp_columns>(value); }

    static TARUCA_DEVICE Cells load_cells(const ScanLaunch& the, Floats first, int stride) {
        Cells cells;
        TARUCA_UNROLL()
        for (int own = 0; own < own_cells; ++own)
            cells[own] = key_index(own) < the.key_size ? first[key_index(own) * stride] : 0;
        return cells;
    }

    static TARUCA_DEVICE float dot(const Cells& left, const Cells& right) {
        float sum = 0;
        TARUCA_UNROLL()
        for (int own = 0; own < own_cells; ++own) sum = fmaf(left[own], right[own], sum);
        return over_column(sum);
    }

    static TARUCA_DEVICE float unit_of(const ScanLaunch& the, const Cells& vector) {
        const float unit = reciprocal_root(dot(vector, vector) + the.unit_epsilon);
        return the.unit_length != 0 ? unit : 1;
    }

    // Where each row of the state has a step of its own, a column's lanes each work out a quarter of the
    // decays.
    static TARUCA_DEVICE void decay_by_row(const ScanLaunch& the, Cells& cells, Floats steps, float rate) {
        TARUCA_UNROLL()
        for (int first = 0; first < own_cells; first += warp_columns) {
            const int place = lane() % warp_columns;
            const float own =
                expf(rate * softplus(steps[smaller(key_index(first + place), the.key_size - 1)]));
            const std::array<float, warp_columns> all{own, shuffle(own, 1), shuffle(own, 2), shuffle(own, 3)};
            TARUCA_UNROLL()
            for (int index = 0; index < warp_columns * warp_columns; ++index) {
                const int cell = index / warp_columns;
                const int mask = index % warp_columns;
                if ((place ^ mask) == cell) cells[first + cell] *= all[mask];
            }
        }
    }

    static TARUCA_DEVICE void run(const ScanLaunch& the, int block) {
        const int blocks = parts_of(the.value_size, scan_columns);
        const int head = block / blocks % the.heads;
        const SequenceEntry sequence = global<SequenceEntry>(the.sequences)[block / blocks / the.heads];
        const int wanted = block % blocks * scan_columns + warp() * warp_columns + lane() % warp_columns;
        const int column = smaller(wanted, the.value_size - 1);
        const int key_head = the.tiled_heads != 0 ? head % the.key_heads : head / (the.heads / the.key_heads);
        const float rate = global(the.rates)[head];
        const auto state_in = [&](Address page) {
            return line_of(page + the.state_at, head * the.key_size, the.value_size) + column;
        };

        Cells cells =
            sequence.state != 0 ? load_cells(the, state_in(sequence.state), the.value_size) : Cells{};
        const int last = sequence.first + sequence.count - 1;
        const auto steps_of = [&](int line) {
            return line_of(the.steps, line, the.steps_by_row != 0 ? the.key_size : 1);
        };
        const auto load = [&](int row) {
            const int line = row * the.heads + head;
            const int key_line = row * the.key_heads + key_head;
            return Inputs{load_cells(the, line_of(the.keys, key_line, the.key_size), 1),
                          load_cells(the, line_of(the.queries, key_line, the.key_size), 1),
                          line_of(the.values, line, the.value_size)[column],
                          steps_of(line)[0],
                          element(the.betas, line, 0),
                          row_entry(the.rows, row).saved_state};
        };
        // Where there are registers for it, each row's inputs are on their way during the row before.
        constexpr bool loads_ahead = max_key_size <= 128;
        Inputs next = loads_ahead ? load(sequence.first) : Inputs{};
        const float skip = element(the.skips, head, 0);
        TARUCA_UNROLL(1)
        for (int row = sequence.first; row <= last; ++row) {
            const int line = row * the.heads + head;
            const auto [key, query, value, raw_step, beta, saved] =
                loads_ahead ? std::exchange(next, load(smaller(row + 1, last))) : load(row);
            const float unit = unit_of(the, key);
            const float query_unit = unit_of(the, query);
            const float step = softplus(raw_step);
            if (the.steps_by_row != 0) {
                decay_by_row(the, cells, steps_of(line), rate);
            } else {
                const float decay = expf(rate * step);
                TARUCA_UNROLL()
                for (int own = 0; own < own_cells; ++own) cells[own] *= decay;
            }

            const float change =
                unit * (the.betas != 0 ? sigmoid(beta) * (value - unit * dot(key, cells)) : step * value);
            TARUCA_UNROLL()
            for (int own = 0; own < own_cells; ++own) cells[own] = fmaf(key[own], change, cells[own]);
            const float output = the.query_scale * query_unit * dot(query, cells) + skip * value;

            if (wanted != column) continue;
            if (key_index(0) == 0) line_of(the.target, line, the.value_size)[column] = output;
            if (saved == 0) continue;
            TARUCA_UNROLL()
            for (int own = 0; own < own_cells; ++own) {
                if (key_index(own) < the.key_size)
                    state_in(saved)[key_index(own) * the.value_size] = cells[own];
            }
        }
    }
};

}  // namespace taruca::cuda
