// Cases for the operations without matrices or attention.
#include <cmath>

#include "plan/peer.h"
#include "tensor/tensor_transforms.h"
#include "tools/cases/case_builder.h"

namespace taruca::cases {
namespace {

// Tokens or ready-made rows, plus learned positions, plus the later part of wide ready-made rows.
Plan embeddings() {
    constexpr int width = 21;
    CaseBuilder builder;
    const auto table = [&] {
        return builder.plan.matrices.add(builder.random.normal({width, vocabulary}, 0, 1));
    };
    const ValueId output = builder.plan.add_value(width);
    builder.append(Embed{.table = table(), .output = output, .scale = 3, .given_offset = 0});
    builder.append(
        Embed{.table = table(), .output = output, .by_position = true, .accumulate = true, .axis = 1});
    builder.append(Embed{.output = output, .given_offset = width, .accumulate = true});
    builder.append(Steer{AdapterId{1}, builder.vector(width, 0, 1), output});
    return builder.finish(output);
}

// The tokens fall into seven classes, so that separators and rows without a token are common.
Plan ngrams() {
    CaseBuilder builder;
    std::vector<float> numbers(vocabulary);
    for (int token = 0; token < vocabulary; ++token) numbers[token] = static_cast<float>(token % 7);
    const EmbedNgrams embed{
        .numbers = builder.embed(tensor_from_floats("numbers", {1, vocabulary}, numbers)),
        .table = builder.plan.matrices.add(builder.random.weights(TensorType::q8_0, {32, 90})),
        .multipliers = {0x7000'0000'0000'0001, 23'703'573'157'769, 8'052'911'324'071, 77},
        .heads = {{2, 0, 23}, {3, 23, 29}, {4, 52, 37}},
        .separator = 2,
        .placeholder = 9,
        .state = builder.plan.states.add({1, 3, 1}),
        .output = builder.plan.add_value(3 * 32)};
    builder.append(embed);
    return builder.finish(embed.output);
}

// One result for each function, side by side.
Plan functions(float deviation) {
    constexpr int width = 19;
    constexpr int count = static_cast<int>(Function::exponential) + 1;
    CaseBuilder builder;
    const ValueId input = builder.normal_inputs(width);
    const ValueId gates = builder.normal_inputs(width, deviation);
    const ValueId small_gates = builder.normal_inputs(width);
    const ValueId output = builder.plan.add_value(count * width);
    for (int index = 0; index < count; ++index) {
        const auto function = static_cast<Function>(index);
        const bool grows_fast = function == Function::exponential || function == Function::relu_squared;
        builder.append(Combine{.input = {input},
                               .output = output,
                               .columns = {{0, index * width, width}},
                               .gate = {{grows_fast ? small_gates : gates, function}}});
    }
    return builder.finish(output);
}

Plan combination() {
    CaseBuilder builder;
    const ValueId input = builder.normal_inputs(100);
    const ValueId output = builder.normal_inputs(80);
    const ValueId gates = builder.normal_inputs(3);
    const Norm norm{35, 1e-2F, builder.vector(70, 1, 0.2F), builder.vector(35, 0, 1), true};
    builder.append(Combine{.input = {input, norm},
                           .output = output,
                           .columns = {{13, 5, 70}},
                           .scale = 2,
                           .learned_scale = builder.vector(1, 1, 0.2F),
                           .adapter = AdapterId{0},
                           .soft_cap = 3,
                           .accumulate = true});
    builder.append(Combine{
        .input = {output}, .output = output, .columns = {{2, 2, 75}}, .gate = {{gates, Function::sigmoid}}});
    return builder.finish(output);
}

Plan blending() {
    constexpr int width = 77;
    CaseBuilder builder;
    Blend blend{{}, builder.vector(width, 0, 1), 0.2F, builder.plan.add_value(width)};
    for (int source = 0; source < 5; ++source) blend.sources.push_back(builder.normal_inputs(width));
    builder.append(blend);
    return builder.finish(blend.output);
}

// About half of the runs are longer than the limit.
Plan clipping() {
    CaseBuilder builder;
    const ValueId value = builder.normal_inputs(63);
    builder.append(Clip{value, 21, 4.5F, builder.vector(63, 1, 0.2F), 0.3F, 10});
    return builder.finish(value);
}

// The choices and then the weights.
Plan routing(Route route, bool biased) {
    constexpr int experts = 36;
    constexpr int used = 5;
    CaseBuilder builder;
    route.logits = builder.normal_inputs(experts);
    route.choices = builder.plan.add_value(used);
    route.weights = builder.plan.add_value(used);
    if (biased) route.bias = builder.vector(experts, 0, 0.1F);
    if (route.given) {
        route.choices =
            builder.embed(map_values(builder.random.normal({used, vocabulary}, 0, 100), [](float value) {
                return std::floor(std::fmod(std::abs(value), float{experts}));
            }));
    }
    builder.append(route);
    builder.append(Combine{.input = {route.choices}, .output = route.choices, .scale = 0.003F});
    return builder.finish(builder.side_by_side(route.choices, route.weights));
}

// Gets two values. It changes the second, and fills a third, in ways that show which rows it was told of.
class MixingPeer final : public Peer {
    void exchange(const Batch& batch, const Parcels& parcels) override {
        const size_t width = parcels.sent[0].size() / batch.rows.size();
        for (size_t index = 0; index < parcels.sent[0].size(); ++index) {
            const Row& row = batch.rows[index / width];
            parcels.received[0][index] = parcels.sent[1][index] - parcels.sent[0][index];
            parcels.received[1][index] =
                parcels.sent[0][index] + static_cast<float>(row.index + row.sequence) / 50;
        }
    }
};

// One exchange of all rows, and one of those that want logits.
Plan exchanges(bool hidden_of_all_rows) {
    constexpr int width = 133;
    CaseBuilder builder;
    const ValueId first = builder.normal_inputs(width);
    const ValueId second = builder.normal_inputs(width);
    const auto exchange = [&] {
        const ValueId third = builder.plan.add_value(width);
        builder.append(Exchange{{first, second}, {second, third}, std::make_shared<MixingPeer>()});
        builder.append(Combine{.input = {third}, .output = first, .scale = 0.5F, .accumulate = true});
        return third;
    };
    const ValueId early = exchange();
    builder.append(KeepOutputRows{});
    exchange();
    builder.append(Combine{.input = {second}, .output = first, .accumulate = true});
    return builder.finish(first, Hidden{hidden_of_all_rows ? early : second, hidden_of_all_rows});
}

Plan convolution() {
    constexpr int width = 555;
    CaseBuilder builder;
    const ValueId value = builder.normal_inputs(width);
    builder.append(Convolve{value, builder.vector(4 * width, 0, 1), builder.vector(width, 0, 1),
                            Function::silu, builder.plan.states.add({1, 3, width})});
    builder.append(Convolve{value,
                            builder.vector(2 * width, 0, 1),
                            {},
                            Function::identity,
                            builder.plan.states.add({1, 1, width})});
    return builder.finish(value);
}

enum class Rule { mamba, delta, delta_by_row };

Plan recurrence(Rule rule, RecurrentState state, float decay_floor = 0) {
    constexpr int key_heads = 2;
    CaseBuilder builder;
    Scan scan{.queries = builder.normal_inputs(key_heads * state.rows),
              .keys = builder.normal_inputs(key_heads * state.rows),
              .values = builder.normal_inputs(state.heads * state.columns),
              .steps = builder.normal_inputs(state.heads * (rule == Rule::delta_by_row ? state.rows : 1), 2),
              .rates = builder.vector(state.heads, -0.3F, 0.05F),
              .tiled_heads = rule == Rule::delta,
              .state = builder.plan.states.add(state),
              .output = builder.plan.add_value(state.heads * state.columns),
              .decay_floor = decay_floor};
    if (rule == Rule::mamba) {
        scan.skips = builder.vector(state.heads, 0, 1);
    } else {
        scan.betas = builder.normal_inputs(state.heads);
        scan.unit_epsilon = 1e-2F;
        scan.query_scale = 0.2F;
    }
    builder.append(scan);
    return builder.finish(scan.output);
}

}  // namespace

void add_row_cases(Cases& cases) {
    const auto add = [&](std::string name, std::function<Plan()> build, bool given_rows = false) {
        cases.push_back({std::move(name), TensorType::f32, std::move(build), {45, 1, 20}, given_rows});
    };
    add("embed and steer", embeddings, true);
    add("combine", combination);
    add("combine, functions", [] { return functions(1.5F); });
    add("combine, far arguments", [] { return functions(60); });
    add("blend", blending);
    add("clip", clipping);
    add("exchange", [] { return exchanges(true); });
    cases.back().some_rows = true;
    add("keep_output_rows", [] { return exchanges(false); });
    cases.back().some_rows = true;
    add("convolve", convolution);
    add("scan, mamba", [] { return recurrence(Rule::mamba, {6, 13, 40}); });
    add("scan, delta rule", [] { return recurrence(Rule::delta, {4, 64, 64}); });
    add("scan, decay by row", [] { return recurrence(Rule::delta_by_row, {2, 21, 19}); });
    add("scan, decay with a floor", [] { return recurrence(Rule::delta_by_row, {2, 21, 19}, -0.5F); });
    add("embed_ngrams", ngrams);
    add("route, root of softplus",
        [] { return routing({.renormalize = true, .score = Route::Score::root_of_softplus}, true); });
    add("route, given choices", [] { return routing({.renormalize = true, .given = true}, false); });
    add("route, among rivals", [] { return routing({.renormalize = false, .rival_gap = 0.3F}, false); });
    add("route", [] { return routing({.renormalize = false}, false); });
    add("route, renormalized", [] { return routing({.renormalize = true}, false); });
    add("route, best in groups", [] { return routing({.groups = {{6, 2, 1}}}, false); });
    add("route, sigmoid with bias", [] {
        return routing(
            {.renormalize = true, .score = Route::Score::sigmoid, .groups = {{4, 2}}, .scale = 2.5F}, true);
    });
}

}  // namespace taruca::cases
