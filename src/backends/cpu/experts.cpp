#include "backends/cpu/experts.h"

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <numeric>
#include <utility>

namespace taruca::cpu {
namespace {

// A slot is one row's use of one expert. Each expert's slots are consecutive.
struct Slots {
    std::span<int> firsts;  // by expert, and then the total
    std::span<int> places;  // [rows][experts used]
};

Slots group_by_expert(Arena& scratch, Rows choices, int experts) {
    const std::span<const float> chosen(choices.data, int64_t{choices.count} * choices.width);
    const Slots slots{{scratch.take<int>(experts + 1), experts + size_t{1}},
                      {scratch.take<int>(std::ssize(chosen)), chosen.size()}};
    std::ranges::fill(slots.firsts, 0);
    for (const float expert : chosen) ++slots.firsts[static_cast<int>(expert)];
    std::partial_sum(slots.firsts.begin(), slots.firsts.end(), slots.firsts.begin());
    // Filling each expert's slots from its end leaves its count at its start.
    for (size_t index = chosen.size(); index-- > 0;) {
        slots.places[index] = --slots.firsts[static_cast<int>(chosen[index])];
    }
    return slots;
}

// Multiplies each expert that has slots with them.
void multiply_experts(Workspace& workspace, const Slots& slots, const Factor& factor, const Factor& gate,
                      Rows output) {
    auto* products = workspace.scratch.take<Product>(factor.matrix->experts);
    size_t count = 0;
    for (int expert = 0; expert < factor.matrix->experts; ++expert) {
        const int first = slots.firsts[expert];
        const int rows = slots.firsts[expert + 1] - first;
        if (rows == 0) continue;
        std::construct_at(products + count++,
                          Product{factor.for_expert(expert, first),
                                  gate.matrix != nullptr ? gate.for_expert(expert, first) : gate,
                                  {output[first], rows, output.width}});
    }
    multiply(workspace, {products, count});
}

}  // namespace

int64_t route_scratch_bytes(int experts, int threads) {
    return Arena::bytes_for<float>(int64_t{2} * threads * experts);
}

void route(Workspace& workspace, Rows logits, bool renormalize, Rows choices, Rows weights) {
    const int threads = workspace.pool.size();
    const Rows scratch{workspace.scratch.take<float>(int64_t{2} * threads * logits.width), 2 * threads,
                       logits.width};
    workspace.for_each_row(logits.count, [&](int row, int thread) {
        // The choice goes by logits, since different ones can round to the same probability.
        float* left = scratch[2 * thread];
        float* probabilities = scratch[2 * thread + 1];
        std::copy_n(logits[row], logits.width, left);
        std::copy_n(logits[row], logits.width, probabilities);
        workspace.kernels.softmax(probabilities, logits.width);
        float total = 0;
        for (int rank = 0; rank < choices.width; ++rank) {
            const auto best = std::max_element(left, left + logits.width) - left;  // the first of equals
            choices[row][rank] = static_cast<float>(best);
            weights[row][rank] = std::exchange(probabilities[best], 0.0F);
            total += weights[row][rank];
            left[best] = -std::numeric_limits<float>::infinity();
        }
        for (int rank = 0; renormalize && rank < choices.width; ++rank) weights[row][rank] /= total;
    });
}

int64_t experts_scratch_bytes(const Kernels& kernels, const ExpertMatrices& matrices, int64_t slots,
                              int threads) {
    const auto& [gate, up, down] = matrices;
    return Arena::bytes_for<int>(up.experts + 1) + Arena::bytes_for<int>(slots) +
           prepare_scratch_bytes(gate, slots, threads) + prepare_scratch_bytes(up, slots, threads) +
           prepare_scratch_bytes(down, slots, threads) + Arena::bytes_for<float>(slots * up.outputs) +
           Arena::bytes_for<float>(slots * down.outputs) +
           2 * (Arena::bytes_for<Product>(up.experts) + multiply_scratch_bytes(kernels, up.experts, threads));
}

void run_experts(Workspace& workspace, const Source& source, Rows choices, Rows weights,
                 const ExpertMatrices& matrices, Rows output) {
    const Slots slots = group_by_expert(workspace.scratch, choices, matrices.up.experts);
    const auto rows_for_slots = [&](int width) {
        return Rows{workspace.scratch.take<float>(int64_t{slots.firsts.back()} * width), slots.firsts.back(),
                    width};
    };

    std::array<Factor, 2> first{{{&matrices.up}, {&matrices.gate}}};
    const Rows hidden = rows_for_slots(matrices.up.outputs);
    prepare(workspace, source, first, {slots.places, choices.width});
    multiply_experts(workspace, slots, first[0], first[1], hidden);

    Factor down{&matrices.down};
    const Rows results = rows_for_slots(matrices.down.outputs);
    prepare(workspace, {hidden}, {&down, 1});
    multiply_experts(workspace, slots, down, {}, results);

    workspace.for_each_row(output.count, [&](int row, int) {
        for (int rank = 0; rank < choices.width; ++rank) {
            const int slot = slots.places[row * choices.width + rank];
            workspace.kernels.add_scaled(results[slot], weights[row][rank], output.width, output[row]);
        }
    });
}

}  // namespace taruca::cpu
