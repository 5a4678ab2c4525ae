// The operations on several residual streams.
#include <algorithm>
#include <cmath>

#include "backends/cpu/step.h"

namespace taruca::cpu {
namespace {

int mixing_floats(const Plan& plan, const MixStreams& mix) {
    return plan.width(mix.output) + (mix.weights ? plan.width(mix.weights->value) : 0);
}

// Divides each line of a square by its sum + epsilon.
void balance_lines(float* square, int size, int line_stride, int item_stride, float epsilon) {
    for (int line = 0; line < size; ++line, square += line_stride) {
        float sum = 0;
        for (int item = 0; item < size; ++item) sum += square[item * item_stride];
        for (int item = 0; item < size; ++item) square[item * item_stride] /= sum + epsilon;
    }
}

}  // namespace

int64_t scratch_bytes(const Sizes& sizes, const MixStreams& mix) {
    return sizes.thread_rows_bytes(mixing_floats(sizes.plan, mix));
}

void run(Step& step, const MixStreams& mix) {
    const Kernels& kernels = step.workspace.kernels;
    const Rows input = step.rows(mix.input);
    const Rows output = step.rows(mix.output);
    const Rows gates = mix.weights ? step.rows(mix.weights->value) : Rows{};
    const bool by_value = output.width == mix.size && gates.width == input.width;
    const Rows scratch = step.workspace.thread_rows(mixing_floats(step.plan, mix));
    step.workspace.for_each_row(input.count, [&](int row, int thread) {
        float* weights = scratch[thread] + output.width;
        if (mix.weights)
            kernels.activate({mix.weights->function}, gates[row], by_value ? input[row] : nullptr,
                             gates.width, weights);
        const float* streams = by_value ? weights : input[row];
        float* const sums = mix.input == mix.output ? scratch[thread] : output[row];
        if (!mix.accumulate) std::fill_n(sums, output.width, 0.0F);
        for (int to = 0; to < output.width; to += mix.size) {
            for (int from = 0; from < input.width; from += mix.size)
                kernels.add_scaled(streams + from,
                                   mix.weights && !by_value ? *weights++ * mix.scale : mix.scale, mix.size,
                                   sums + to);
        }
        if (sums != output[row]) std::copy_n(sums, output.width, output[row]);
    });
}

int64_t scratch_bytes(const Sizes& sizes, const WeighStreams& weigh) {
    return sizes.thread_rows_bytes(sizes.plan.width(weigh.logits));
}

void run(Step& step, const WeighStreams& weigh) {
    const Kernels& kernels = step.workspace.kernels;
    const Rows logits = step.rows(weigh.logits);
    const int streams = step.plan.width(weigh.reading);
    const Rows scratch = step.workspace.thread_rows(logits.width);
    step.workspace.for_each_row(logits.count, [&](int row, int thread) {
        float* const values = scratch[thread];
        for (int index = 0; index < logits.width; ++index) {
            values[index] = logits[row][index] * step.weights[weigh.scales][std::min(index / streams, 2)] +
                            step.weights[weigh.bias][index];
        }
        kernels.activate({Function::sigmoid}, values, nullptr, std::min(2 * streams, logits.width), values);
        for (int stream = 0; stream < streams; ++stream) {
            step.rows(weigh.reading)[row][stream] = values[stream] + weigh.epsilon;
            if (weigh.writing) step.rows(*weigh.writing)[row][stream] = 2 * values[streams + stream];
        }
        if (!weigh.carrying) return;

        float* const shares = values + 2 * streams;  // [input][output]
        float* const carrying = step.rows(*weigh.carrying)[row];
        for (int from = 0; from < streams; ++from) {
            kernels.softmax(shares + from * streams, streams);
            for (int to = 0; to < streams; ++to)
                carrying[to * streams + from] = shares[from * streams + to] + weigh.epsilon;
        }
        for (int iteration = 0; iteration < weigh.iterations; ++iteration) {
            if (iteration > 0) balance_lines(carrying, streams, 1, streams, weigh.epsilon);
            balance_lines(carrying, streams, streams, 1, weigh.epsilon);
        }
    });
}

int64_t scratch_bytes(const Sizes& /*sizes*/, const MatchStreams& /*match*/) {
    return 0;
}

void run(Step& step, const MatchStreams& match) {
    const Rows output = step.rows(match.output);
    const int size = step.plan.width(match.left) / output.width;
    step.workspace.for_each_row(output.count, [&](int row, int) {
        for (int stream = 0; stream < output.width; ++stream) {
            const float product =
                step.workspace.kernels.dot_product(step.rows(match.left)[row] + stream * size,
                                                   step.rows(match.right)[row] + stream * size, size) /
                std::sqrt(static_cast<float>(size));
            const float root = std::sqrt(std::max(std::abs(product), MatchStreams::min_match));
            output[row][stream] = product == 0 ? 0 : std::copysign(root, product);
        }
    });
}

}  // namespace taruca::cpu
