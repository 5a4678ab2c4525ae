#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "backends/cpu/expert_cache.h"
#include "backends/cpu/expert_prefetcher.h"
#include "backends/cpu/matmuls.h"

namespace taruca::cpu {
namespace {

constexpr float ruled_out = -std::numeric_limits<float>::infinity();

// Rules out the largest, the first of equals, and returns its index and its worth.
std::pair<int64_t, float> take_best(std::span<float> worth) {
    const auto best = std::ranges::max_element(worth);
    return {best - worth.begin(), std::exchange(*best, ruled_out)};
}

// See Route::rival_gap. The chosen ones are ruled out among the `others`.
float share_among_rivals(float own, std::span<const float> others, float gap) {
    float sum = 1;
    for (const float other : others) {
        if (other != ruled_out && own - other <= gap * std::max(std::abs(other), own))
            sum += std::exp(other - own);
    }
    return 1 / sum;
}

// `scratch` has room for twice the experts.
void keep_best_groups(const Route::Groups& groups, std::span<float> worth, float* scratch) {
    const size_t size = worth.size() / groups.count;
    const std::span<float> left(scratch, worth.size());
    const std::span<float> group_worth(scratch + worth.size(), groups.count);
    std::ranges::copy(worth, left.begin());
    for (int group = 0; group < groups.count; ++group) {
        group_worth[group] = 0;
        for (int rank = 0; rank < groups.ranked_by; ++rank)
            group_worth[group] += take_best(left.subspan(group * size, size)).second;
    }
    for (int rank = 0; rank < groups.used; ++rank) take_best(group_worth);
    for (int group = 0; group < groups.count; ++group) {
        if (group_worth[group] != ruled_out) std::ranges::fill(worth.subspan(group * size, size), ruled_out);
    }
}

Grouping group_by_expert(Arena& scratch, Rows choices, int experts) {
    const std::span<const float> chosen(choices.data, int64_t{choices.count} * choices.width);
    const auto firsts = scratch.make<int>(experts + 1);
    const auto places = scratch.make<int>(std::ssize(chosen));
    const auto rows = scratch.make<int>(std::ssize(chosen));
    for (const float expert : chosen) ++firsts[static_cast<int>(expert)];
    std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
    // Filling each expert's slots from its end leaves its count at its start.
    for (auto index = static_cast<int>(chosen.size()); index-- > 0;) {
        places[index] = --firsts[static_cast<int>(chosen[index])];
        rows[places[index]] = index / choices.width;
    }
    return {firsts, places, rows};
}

// Fills `middle` and `results`, which have a row for each slot.
void apply(Step& step, const Experts& experts, Rows input, const Grouping& grouping, Rows middle,
           Rows results) {
    const Matmul hidden{&experts.gate, middle, false, &experts.activation,
                        experts.up ? &*experts.up : nullptr};
    multiply(step, {input, experts.input.norm}, {&hidden, 1}, grouping);
    const Matmul down{&experts.down, results};
    multiply(step, {hidden.output}, {&down, 1}, {.firsts = grouping.firsts, .rows = grouping.rows});
}

// The same, for a few experts at a time, as the cache has them. A slot's result does not depend on its
// company, so the bits are the same. Returns the row of `results` that each choice's result is in.
std::span<const int> apply_as_they_arrive(Step& step, const Experts& experts, const Grouping& all,
                                          Rows middle, Rows results) {
    Arena& scratch = step.workspace.scratch;
    const Rows input = step.rows(experts.input.value);
    const auto firsts = scratch.make<int>(std::ssize(all.firsts));
    const auto rows = scratch.make<int>(results.count);
    const auto scales = scratch.make<float>(results.count);
    const auto result_rows = scratch.make<int>(results.count);  // by slot of `all`
    const int64_t mark = scratch.used();
    // It sees everything at the end, in an order that does not depend on the cache.
    InputObserver observer = std::exchange(step.observer, {});

    for (int done = 0; done < results.count;) {
        std::ranges::fill(firsts, 0);
        int count = 0;
        for (const int expert : step.expert_cache->take()) {
            firsts[expert + 1] = all.firsts[expert + 1] - all.firsts[expert];
            for (int slot = all.firsts[expert]; slot < all.firsts[expert + 1]; ++slot, ++count) {
                rows[count] = all.rows[slot];
                if (all.scales != nullptr) scales[count] = all.scales[slot];
                result_rows[slot] = done + count;
            }
        }
        std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
        // The inputs lie where their results will.
        const Rows gathered{results[done], count, input.width};
        step.workspace.for_each_row(
            count, [&](int slot, int) { std::ranges::copy(input.whole(rows[slot]), gathered[slot]); });
        apply(step, experts, gathered,
              {.firsts = firsts, .rows = rows, .scales = all.scales != nullptr ? scales.data() : nullptr},
              {middle[done], count, middle.width}, {results[done], count, results.width});
        scratch.release_since(mark);
        done += count;
    }
    step.observer = std::move(observer);
    if (step.observer) {
        show_inputs(step, {input, experts.input.norm}, experts.gate.matrix, all);
        if (experts.up) show_inputs(step, {input, experts.input.norm}, experts.up->matrix, all);
        for (int expert = 0; expert + 1 < std::ssize(all.firsts); ++expert) {
            for (int slot = all.firsts[expert]; slot < all.firsts[expert + 1]; ++slot)
                step.observer(experts.down.matrix, expert, middle.whole(result_rows[slot]));
        }
    }
    const auto places = scratch.make<int>(results.count);
    std::ranges::transform(all.places, places.begin(), [&](int slot) { return result_rows[slot]; });
    return places;
}

int result_width(const Plan& plan, const Experts& experts) {
    return std::max(static_cast<int>(plan.matrices[experts.down.matrix].shape[1]),
                    plan.width(experts.input.value));
}

}  // namespace

int64_t scratch_bytes(const Sizes& sizes, const Route& route) {
    return sizes.thread_rows_bytes(int64_t{4} * sizes.plan.width(route.logits));
}

void run(Step& step, const Route& route) {
    choose_experts(step, route, step.rows(route.logits), step.rows(route.choices), step.rows(route.weights));
}

void choose_experts(Step& step, const Route& route, Rows logits, Rows choices, Rows weights) {
    const Kernels& kernels = step.workspace.kernels;
    const Rows scratch = step.workspace.thread_rows(4 * logits.width);
    step.workspace.for_each_row(logits.count, [&](int row, int thread) {
        float* const scores = scratch[thread];
        const std::span<float> worth = scratch.part(thread, 1, 4);
        if (route.score == Route::Score::softmax) {
            std::copy_n(logits[row], logits.width, scores);
            kernels.softmax(scores, logits.width);
        } else if (route.score == Route::Score::sigmoid) {
            kernels.activate({Function::sigmoid}, logits[row], nullptr, logits.width, scores);
        } else {
            kernels.activate({Function::softplus}, logits[row], nullptr, logits.width, scores);
            std::transform(scores, scores + logits.width, scores,
                           [](float score) { return std::sqrt(score); });
        }
        // Where it can, the choice goes by logits, since different ones can round to the same score.
        std::copy_n(route.bias || route.groups ? scores : logits[row], logits.width, worth.begin());
        if (route.bias) kernels.add_scaled(step.weights[*route.bias], 1, logits.width, worth.data());
        if (route.groups) keep_best_groups(*route.groups, worth, worth.data() + worth.size());

        float total = Route::min_total;
        for (int rank = 0; rank < choices.width; ++rank) {
            const int64_t best =
                route.given ? static_cast<int64_t>(choices[row][rank]) : take_best(worth).first;
            choices[row][rank] = static_cast<float>(best);
            weights[row][rank] = route.given ? scores[best] : std::exchange(scores[best], 0.0F);
            if (route.rival_gap)
                weights[row][rank] = share_among_rivals(logits[row][best], worth, *route.rival_gap);
            total += weights[row][rank];
        }
        for (float& weight : weights.whole(row))
            weight = weight / (route.renormalize ? total : 1) * route.scale;
    });
}

int64_t scratch_bytes(const Sizes& sizes, const Experts& experts) {
    const int64_t slots = int64_t{sizes.rows} * sizes.plan.width(experts.choices);
    const Matrix down(sizes.plan.matrices[experts.down.matrix], sizes.kernels);
    int64_t bytes = 2 * Arena::bytes_for<int>(down.experts + 1) + 7 * Arena::bytes_for<int>(slots) +
                    Arena::bytes_for<float>(slots * down.inputs) +
                    Arena::bytes_for<float>(slots * result_width(sizes.plan, experts));
    for (const Linear* linear : {&experts.gate, &experts.down})
        bytes += multiply_scratch_bytes(sizes, *linear, slots);
    return bytes + (experts.up ? multiply_scratch_bytes(sizes, *experts.up, slots) : 0);
}

void run(Step& step, const Experts& experts) {
    const std::optional<int> cached_layer =
        step.expert_cache != nullptr ? step.expert_cache->layer_of(experts) : std::nullopt;
    if (cached_layer) {
        step.expert_cache->begin(*cached_layer, step.rows(experts.choices));
        step.prefetcher->look_past(step, experts);
    }
    Workspace& workspace = step.workspace;
    const Matrix& down = step.weights[experts.down.matrix];
    const Rows weights = step.rows(experts.weights);
    Grouping grouping = group_by_expert(workspace.scratch, step.rows(experts.choices), down.experts);
    const int slots = grouping.firsts.back();
    if (experts.weigh_input) {
        auto* const scales = workspace.scratch.take<float>(slots);
        for (int index = 0; index < slots; ++index) scales[grouping.places[index]] = weights.data[index];
        grouping.scales = scales;
    }

    const Rows middle = workspace.take_rows(slots, down.inputs);
    const Rows results = workspace.take_rows(slots, result_width(step.plan, experts));
    if (cached_layer) {
        grouping.places = apply_as_they_arrive(step, experts, grouping, middle, results);
    } else {
        apply(step, experts, step.rows(experts.input.value), grouping, middle, results);
    }

    const Rows output = step.rows(experts.output);
    workspace.for_each_part(output.count, output.width, [&](int row, int first, int count) {
        if (!experts.accumulate) std::fill_n(output[row] + first, count, 0.0F);
        for (int rank = 0; rank < weights.width; ++rank) {
            workspace.kernels.add_scaled(results[grouping.places[row * weights.width + rank]] + first,
                                         experts.weigh_input ? 1 : weights[row][rank], count,
                                         output[row] + first);
        }
    });
}

}  // namespace taruca::cpu
