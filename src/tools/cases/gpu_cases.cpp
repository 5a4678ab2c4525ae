#include "tools/cases/gpu_cases.h"

#include <cmath>
#include <numeric>

#include "backends/gpu/support.h"
#include "tensor/quantize.h"
#include "tensor/scheme.h"
#include "tools/cases/case_builder.h"

namespace taruca {
namespace {

using cases::CaseBuilder;

Plan faint_projection(TensorType type) {
    constexpr int width = 512;
    CaseBuilder builder;
    const int block = is_quantized(type) ? scheme_of(type).block_values : 16;
    const ValueId input = builder.embed(builder.random.exact_inputs(width, cases::vocabulary, block));
    const ValueId output = builder.plan.add_value(24);
    const MatrixId matrix = builder.plan.matrices.add(builder.random.subnormal_weights(type, {width, 24}));
    builder.append(Project{{input}, {{{matrix}, output}}});
    return builder.finish(output);
}

// As the queries and values of q4_k_m and q5_k_m are. They are small enough to stay in one submission.
Plan projection_beside_q6_k(TensorType type) {
    CaseBuilder builder;
    Project project{{builder.embed(builder.random.exact_inputs(512, cases::vocabulary, 256))}};
    for (const TensorType own : {type, TensorType::q6_k}) {
        project.projections.push_back({{builder.plan.matrices.add(builder.random.weights(own, {512, 24}))},
                                       builder.plan.add_value(24)});
    }
    builder.append(project);
    return builder.finish(builder.side_by_side(project.projections[0].output, project.projections[1].output));
}

// Of whole quads, which a matmul of one row prepares itself.
Plan gated_projection_of_quads(TensorType type) {
    CaseBuilder builder;
    const ValueId input = builder.embed(builder.random.exact_inputs(96, cases::vocabulary, 16));
    const ValueId output = builder.plan.add_value(24);
    const auto linear = [&] {
        return Linear{builder.plan.matrices.add(builder.random.weights(type, {96, 24}))};
    };
    builder.append(GatedProject{{input}, linear(), linear(), output});
    return builder.finish(output);
}

// Rows from far below a half's range to far above it. A row's own sizes differ too.
Plan projection_of_any_size() {
    constexpr int width = 64;
    constexpr int outputs = 11;
    CaseBuilder builder;
    std::vector<float> weights = read_floats(builder.random.normal({width, outputs}, 0, 1));
    std::vector<float> scales(outputs);
    for (int output = 0; output < outputs; ++output) scales[output] = std::ldexp(1.0F, 16 * output - 80);
    for (int index = 0; index < width * outputs; ++index)
        weights[index] /= scales[index / width] * static_cast<float>(1 << index % 4 * 4);
    const Tensor matrix = converted(tensor_from_floats("any", {width, outputs}, weights), TensorType::bf16);
    const ValueId input = builder.embed(builder.random.exact_inputs(width, cases::vocabulary, 16));
    const ValueId raw = builder.plan.add_value(outputs);
    builder.append(Project{{input}, {{{builder.plan.matrices.add(matrix)}, raw}}});
    // This brings the outputs back to one size.
    std::vector<float> table;
    for (int token = 0; token < cases::vocabulary; ++token)
        table.insert(table.end(), scales.begin(), scales.end());
    const ValueId gate = builder.embed(tensor_from_floats("scales", {outputs, cases::vocabulary}, table));
    const ValueId output = builder.plan.add_value(outputs);
    builder.append(Combine{.input = {raw}, .output = output, .gate = {{gate, Function::identity}}});
    return builder.finish(output);
}

// With 40 heads, a workgroup takes all of its queries' segments. Quantized values get subnormal scales.
Plan attention_of_many_heads(TensorType type, int heads, int size = 32) {
    CaseBuilder builder;
    const PrepareAttention prepare{.queries = builder.normal_inputs(heads * size),
                                   .keys = builder.normal_inputs(size),
                                   .values = builder.normal_inputs(size, is_quantized(type) ? 1e-4F : 1),
                                   .cache = builder.plan.caches.add({1, size, size})};
    const ValueId output = builder.plan.add_value(heads * size);
    builder.append(prepare);
    builder.append(Attend{prepare.queries, prepare.cache, 1 / std::sqrt(static_cast<float>(size)), output});
    return builder.finish(output);
}

Plan large_router(int experts) {
    CaseBuilder builder;
    const Route route{.logits = builder.normal_inputs(experts),
                      .renormalize = true,
                      .choices = builder.plan.add_value(8),
                      .weights = builder.plan.add_value(8),
                      .bias = builder.vector(experts, 0, 0.01F),
                      .groups = {{8, 3}}};
    builder.append(route);
    return builder.finish(route.weights);
}

Plan largest_recurrence() {
    constexpr int key_size = gpu::max_scan_key;
    CaseBuilder builder;
    const Scan scan{.queries = builder.normal_inputs(key_size),
                    .keys = builder.normal_inputs(key_size),
                    .values = builder.normal_inputs(9),
                    .steps = builder.normal_inputs(1),
                    .rates = builder.vector(1, -0.5F, 0.01F),
                    .state = builder.plan.states.add({1, key_size, 9}),
                    .output = builder.plan.add_value(9)};
    builder.append(Convolve{scan.keys,
                            builder.vector(gpu::max_taps * key_size, 0, 0.3F),
                            {},
                            Function::silu,
                            builder.plan.states.add({1, gpu::max_taps - 1, key_size})});
    builder.append(scan);
    return builder.finish(scan.output);
}

}  // namespace

std::vector<OperationCase> gpu_cases() {
    using enum TensorType;
    std::vector<OperationCase> all;
    for (const TypeInfo& info : tensor_types) {
        const TensorType type = info.type;
        if (!gpu::has_layout(type)) continue;
        if (type == f16 || (is_quantized(type) && scheme_of(type).scale_format != ScaleFormat::e8m0))
            all.push_back({"project, subnormal", type, [=] { return faint_projection(type); }, {3}});
    }
    for (const TensorType type : {q4_k, q5_k})
        all.push_back({"project beside q6_k", type, [=] { return projection_beside_q6_k(type); }, {1}});
    for (const TensorType type : {f16, bf16})
        all.push_back(
            {"gated_project, in quads", type, [=] { return gated_projection_of_quads(type); }, {1}});
    for (const TensorType type : {f32, f16, q8_0, q4_0})
        all.push_back({"attend, many heads", type, [=] { return attention_of_many_heads(type, 40); }, {3}});
    all.push_back({"attend, 32 heads", f16, [] { return attention_of_many_heads(f16, 32); }, {3}});
    for (const int size : {128, 256})
        all.push_back({"attend, heads of " + std::to_string(size),
                       f16,
                       [=] { return attention_of_many_heads(f16, 40, size); },
                       {3}});
    all.push_back({"project, rows of any size", bf16, projection_of_any_size, {3}});
    all.push_back({"route, 384 experts", f32, [] { return large_router(384); }, {2}});
    all.push_back({"route, most experts", f32, [] { return large_router(gpu::max_experts); }, {2}});
    all.push_back({"scan, longest keys", f32, largest_recurrence, {35}});
    return all;
}

StepsVerdict check_in_steps(OperationCase check, const Plan& plan, const Backend& backend,
                            const Backend& reference) {
    constexpr std::array steps{1, 3, 24, 104, 3, 1};
    const int rows = std::reduce(steps.begin(), steps.end(), std::max(check.source_length - 1, 0));
    check.sequence_lengths = {rows};
    const std::vector<float> found = run_case(check, plan, backend, steps, true);
    const std::vector<float> whole = run_case(check, plan, backend, rows, true);
    return {relative_error(found, run_case(check, plan, reference, rows, true), plan.width(plan.result())),
            std::ranges::equal(std::as_bytes(std::span(found)), std::as_bytes(std::span(whole)))};
}

}  // namespace taruca
