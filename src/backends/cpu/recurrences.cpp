// The operations that carry a state from row to row. Every row goes through the same steps, in a prompt as
// in decoding, so the bits do not depend on the batch. Threads share out sequences, heads and columns.
#include <algorithm>
#include <cmath>

#include "backends/cpu/step.h"

namespace taruca::cpu {
namespace {

constexpr int convolved_columns = 16 * state_block_columns;  // in one task
constexpr int scanned_rows = 16;                             // at a time, so that their terms stay cached

// The first row of each sequence, and then the total.
std::span<const int> find_sequences(Step& step) {
    const std::vector<Row>& rows = step.batch.rows;
    const std::span<int> firsts = step.workspace.scratch.make<int>(step.row_count() + 1);
    size_t count = 0;
    for (int row = 0; row <= step.row_count(); ++row) {
        if (row == 0 || row == step.row_count() || rows[row].sequence != rows[row - 1].sequence)
            firsts[count++] = row;
    }
    return firsts.first(count);
}

// Some consecutive floats of a state.
struct StatePart {
    StateId state;
    int64_t first;
    int64_t count;
};

// Calls advance(floats, first row, end row) for each stretch of one sequence's rows that ends where its state
// is saved. The floats are in that page, and hold the state from before the stretch.
template <class Advance>
void follow(const Step& step, const StatePart& part, int first, int end, const Advance& advance) {
    const auto floats_in = [&](Page page) {
        std::byte* const start = step.pages(PageKind::state, page).data() + step.layout.offset(part.state);
        return reinterpret_cast<float*>(start) + part.first;
    };
    Page from = step.batch.sequences[step.batch.rows[first].sequence].state;
    for (int row = first; row < end; ++row) {
        const Page to = step.batch.rows[row].saved_state;
        if (to == no_page) continue;
        if (from == no_page) {
            std::fill_n(floats_in(to), part.count, 0.0F);
        } else if (from != to) {
            std::copy_n(floats_in(from), part.count, floats_in(to));
        }
        advance(floats_in(to), first, row + 1);
        from = to;
        first = row + 1;
    }
    assert(first == end);
}

// Fills one row of ScanBlock::terms, and returns its gain.
float find_terms(const Step& step, const Scan& scan, int row, int head, float* terms) {
    const Kernels& kernels = step.workspace.kernels;
    const RecurrentState& state = step.plan.states[scan.state];
    const int size = state.rows;
    float* const decays = terms;
    float* const keys = terms + size;
    float* const queries = terms + 2 * size;

    const std::span<const float> steps = step.rows(scan.steps).part(row, head, state.heads);
    const auto count = static_cast<int>(steps.size());
    kernels.activate({Function::softplus}, steps.data(), nullptr, count, decays);
    float gain = decays[0];
    const float rate = step.weights[scan.rates][head];
    if (scan.decay_floor != 0) {
        std::ranges::transform(steps, decays, [&](float one) { return -rate * one; });
        kernels.activate({Function::sigmoid}, decays, nullptr, count, decays);
    }
    kernels.scale(decays, scan.decay_floor != 0 ? scan.decay_floor : rate, count);
    kernels.activate({Function::exponential}, decays, nullptr, count, decays);
    std::fill(decays + count, decays + size, decays[0]);

    const auto take = [&](ValueId value, float scale, float* output) {
        const float* stored = step.rows(value)[row] + step.plan.key_head(scan, head) * size;
        if (scan.unit_epsilon) {
            // An RMS norm divides by the root of the mean, not of the sum.
            kernels.normalize({size, *scan.unit_epsilon / static_cast<float>(size)}, stored, output);
            scale /= std::sqrt(static_cast<float>(size));
        } else {
            std::copy_n(stored, size, output);
        }
        if (scale != 1) kernels.scale(output, scale, size);
    };
    take(scan.keys, 1, keys);
    take(scan.queries, scan.query_scale, queries);
    if (scan.betas) {
        kernels.activate({Function::identity}, keys, decays, size, terms + 3 * size);
        kernels.activate({Function::sigmoid}, step.rows(*scan.betas)[row] + head, nullptr, 1, &gain);
    }
    return gain;
}

int64_t terms_by_thread(const RecurrentState& state) {
    return scanned_rows * (scan_terms * state.rows + 1);
}

}  // namespace

int64_t scratch_bytes(const Sizes& sizes, const EmbedNgrams& embed) {
    return Arena::bytes_for<int>(sizes.rows + 1) +
           Arena::bytes_for<int64_t>(sizes.rows * std::ssize(embed.heads));
}

// The table stays in its file, and the system caches the rows that are in use.
void run(Step& step, const EmbedNgrams& embed) {
    const std::span<const int> firsts = find_sequences(step);
    const auto heads = static_cast<int>(embed.heads.size());
    const std::span<int64_t> table_rows =
        step.workspace.scratch.make<int64_t>(int64_t{step.row_count()} * heads);
    const int history = step.plan.states[embed.state].rows;
    for (size_t sequence = 0; sequence + 1 < firsts.size(); ++sequence) {
        follow(step, {embed.state, 0, history}, firsts[sequence], firsts[sequence + 1],
               [&](float* state, int first, int end) {
                   for (int row = first; row < end; ++row) {
                       const std::vector<Token> tokens =
                           embed.advance({state, state + history}, *step.rows(embed.numbers)[row]);
                       for (int head = 0; head < heads; ++head)
                           table_rows[row * heads + head] = embed.table_row(embed.heads[head], tokens);
                   }
               });
    }
    const Rows output = step.rows(embed.output);
    step.workspace.pool.for_each(std::ssize(table_rows), [&](int64_t task, int) {
        read_floats(step.plan.matrices[embed.table], table_rows[task],
                    output.part(task / heads, static_cast<int>(task % heads), heads));
    });
}

int64_t scratch_bytes(const Sizes& sizes, const Convolve& /*convolve*/) {
    return Arena::bytes_for<int>(sizes.rows + 1);
}

void run(Step& step, const Convolve& convolve) {
    const std::span<const int> firsts = find_sequences(step);
    const Rows values = step.rows(convolve.value);
    const int history = step.plan.states[convolve.state].rows;
    const int64_t parts = divide_rounding_up(values.width, convolved_columns);
    step.workspace.pool.for_each((std::ssize(firsts) - 1) * parts, [&](int64_t task, int) {
        const auto column = static_cast<int>(task % parts * convolved_columns);
        const int columns = std::min(convolved_columns, values.width - column);
        const StatePart part{convolve.state, int64_t{column} * history,
                             round_up(columns, state_block_columns) * history};
        follow(step, part, firsts[task / parts], firsts[task / parts + 1],
               [&](float* state, int first, int end) {
                   for (int row = first; row < end; ++row) {
                       float* const own = values[row] + column;
                       step.workspace.kernels.convolve(
                           {.history = state,
                            .taps = history + 1,
                            .weights = step.weights[convolve.weights] + column,
                            .weights_stride = values.width,
                            .bias = convolve.bias ? step.weights[*convolve.bias] + column : nullptr,
                            .values = own,
                            .columns = columns});
                       step.workspace.kernels.activate({convolve.function}, own, nullptr, columns, own);
                   }
               });
    });
}

int64_t scratch_bytes(const Sizes& sizes, const Scan& scan) {
    return Arena::bytes_for<int>(sizes.rows + 1) +
           sizes.thread_rows_bytes(terms_by_thread(sizes.plan.states[scan.state]));
}

void run(Step& step, const Scan& scan) {
    const std::span<const int> firsts = find_sequences(step);
    const RecurrentState& shape = step.plan.states[scan.state];
    const Rows values = step.rows(scan.values);
    const Rows output = step.rows(scan.output);
    const Rows scratch = step.workspace.thread_rows(terms_by_thread(shape));
    const int64_t head_floats = shape.rows * round_up(shape.columns, state_block_columns);
    step.workspace.pool.for_each((std::ssize(firsts) - 1) * shape.heads, [&](int64_t task, int thread) {
        const auto head = static_cast<int>(task % shape.heads);
        float* const gains = scratch[thread];
        const Rows terms{gains + scanned_rows, scanned_rows, scan_terms * shape.rows};
        const auto advance = [&](float* state, int first, int end) {
            for (; first < end; first += scanned_rows) {
                const int rows = std::min(scanned_rows, end - first);
                for (int row = 0; row < rows; ++row)
                    gains[row] = find_terms(step, scan, first + row, head, terms[row]);
                for (int column = 0; column < shape.columns; column += state_block_columns) {
                    const int offset = head * shape.columns + column;
                    step.workspace.kernels.scan({.state = state + int64_t{column} * shape.rows,
                                                 .key_size = shape.rows,
                                                 .columns = shape.columns - column,
                                                 .rows = rows,
                                                 .terms = terms.data,
                                                 .gains = gains,
                                                 .delta_rule = scan.betas.has_value(),
                                                 .skip = scan.skips ? step.weights[*scan.skips][head] : 0,
                                                 .values = values[first] + offset,
                                                 .outputs = output[first] + offset,
                                                 .stride = values.width});
                }
            }
        };
        const int64_t sequence = task / shape.heads;
        follow(step, {scan.state, head * head_floats, head_floats}, firsts[sequence], firsts[sequence + 1],
               advance);
    });
}

}  // namespace taruca::cpu
