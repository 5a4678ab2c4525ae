// The operations without matmuls or attention.
#include "backends/gpu/step.h"

#include "backends/gpu/support.h"
#include "backends/gpu/weight_layout.h"
#include "base/error.h"

namespace taruca::gpu {
namespace {

void launch_combine(const Step& step, int64_t lines, CombineArguments arguments) {
    arguments.run = arguments.norm.size > 0 ? arguments.norm.size : 4 * workgroup_size;
    step.commands->launch({KernelName::combine}, arguments,
                          lines * divide_rounding_up(arguments.count, arguments.run));
}

void record(Step& step, const Embed& embed) {
    const TensorType type = embed.table ? step.plan.matrices[*embed.table].type : TensorType::f32;
    const Matrix table =
        embed.table ? step.weights.matrix(*embed.table) : outline_of(type, step.plan.width(embed.output), 0);
    step.commands->launch({KernelName::embed, type},
                          EmbedArguments{.table = table,
                                         .rows = step.rows.rows,
                                         .target = step.value(embed.output),
                                         .row_count = step.rows.count,
                                         .axis = embed.by_position ? embed.axis : -1,
                                         .given_offset = embed.given_offset.value_or(-1),
                                         .accumulate = embed.accumulate,
                                         .scale = embed.scale},
                          workgroups_for(int64_t{step.rows.count} * table.groups));
}

void record(Step& step, const Combine& combine) {
    const auto [from, to, count] = step.plan.columns(combine);
    Address source = step.value(combine.input.value) + from * sizeof(float);
    int stride = step.plan.width(combine.input.value);
    if (combine.input.value == combine.output && from != to) {
        const Address copy = step.take_words(int64_t{step.rows.count} * count);
        step.copy_columns(step.rows.count, source, stride, copy, count, count);
        source = copy;
        stride = count;
    }
    launch_combine(step, step.rows.count,
                   {.source = source,
                    .target = step.value(combine.output) + to * sizeof(float),
                    .gates = combine.gate ? step.value(combine.gate->value) : 0,
                    .learned_scale = step.weights.vector(combine.learned_scale),
                    .rows = step.rows.rows,
                    .norm = step.norm(combine.input.norm),
                    .source_stride = stride,
                    .target_stride = step.plan.width(combine.output),
                    .count = count,
                    .gate_count = combine.gate ? step.plan.width(combine.gate->value) : 0,
                    .function = combine.gate ? static_cast<int>(combine.gate->function) : 0,
                    .adapter = combine.adapter ? static_cast<int>(*combine.adapter) : -1,
                    .accumulate = combine.accumulate,
                    .scale = combine.scale,
                    .soft_cap = combine.soft_cap});
}

// has_kernels_for() leaves these to the CPU.
template <class Kind>
    requires lacks_kernels<Kind>
void record(Step& /*step*/, const Kind& /*operation*/) {
    fail(ErrorKind::unsupported, "a GPU has no kernel for the operation '{}'", Kind::name);
}

void record(Step& step, const Steer& steer) {
    const int width = step.plan.width(steer.output);
    launch_combine(step, step.rows.count,
                   {.source = step.weights.vector(steer.direction),
                    .target = step.value(steer.output),
                    .rows = step.rows.rows,
                    .source_stride = 0,
                    .target_stride = width,
                    .count = width,
                    .adapter = static_cast<int>(steer.adapter),
                    .accumulate = 1,
                    .scale = 1});
}

// Term by term, with Combine's kernel.
void record(Step& step, const MixStreams& mix) {
    const int rows = step.rows.count;
    const int input_width = step.plan.width(mix.input);
    const int output_width = step.plan.width(mix.output);
    const int weight_count = mix.weights ? step.plan.width(mix.weights->value) : 0;
    const int function = mix.weights ? static_cast<int>(mix.weights->function) : 0;
    const bool by_value = output_width == mix.size && weight_count == input_width;
    Address source = step.value(mix.input);
    if (by_value || mix.input == mix.output) {
        const Address copy = step.take_words(int64_t{rows} * input_width);
        launch_combine(step, rows,
                       {.source = source,
                        .target = copy,
                        .gates = by_value ? step.value(mix.weights->value) : 0,
                        .source_stride = input_width,
                        .target_stride = input_width,
                        .count = input_width,
                        .gate_count = by_value ? weight_count : 0,
                        .function = function,
                        .adapter = -1,
                        .scale = 1});
        source = copy;
    }
    const bool by_stream = mix.weights && !by_value;
    const Address weight = by_stream ? step.take_words(rows) : 0;
    for (int to = 0, term = 0; to < output_width; to += mix.size) {
        for (int from = 0; from < input_width; from += mix.size, ++term) {
            if (by_stream)
                step.copy_columns(rows, step.value(mix.weights->value) + term * sizeof(float), weight_count,
                                  weight, 1, 1);
            launch_combine(step, rows,
                           {.source = source + from * sizeof(float),
                            .target = step.value(mix.output) + to * sizeof(float),
                            .gates = weight,
                            .source_stride = input_width,
                            .target_stride = output_width,
                            .count = mix.size,
                            .gate_count = by_stream,
                            .function = function,
                            .adapter = -1,
                            .accumulate = mix.accumulate || from > 0,
                            .scale = mix.scale});
        }
    }
}

void record(Step& step, const Convolve& convolve) {
    const RecurrentState& state = step.plan.states[convolve.state];
    step.commands->launch({.name = KernelName::convolve, .size = state.rows + 1},
                          ConvolveArguments{.values = step.value(convolve.value),
                                            .weights = step.weights.vector(convolve.weights),
                                            .bias = step.weights.vector(convolve.bias),
                                            .rows = step.rows.rows,
                                            .sequences = step.tables.sequences,
                                            .state_at = step.layout.state_at(convolve.state),
                                            .width = state.columns,
                                            .function = static_cast<int>(convolve.function)},
                          step.tables.sequence_count * workgroups_for(state.columns));
}

void record(Step& step, const Scan& scan) {
    const RecurrentState& state = step.plan.states[scan.state];
    step.commands->launch(
        {.name = KernelName::scan, .size = state.rows},
        ScanArguments{.queries = step.value(scan.queries),
                      .keys = step.value(scan.keys),
                      .values = step.value(scan.values),
                      .steps = step.value(scan.steps),
                      .rates = step.weights.vector(scan.rates),
                      .betas = step.value(scan.betas),
                      .skips = step.weights.vector(scan.skips),
                      .target = step.value(scan.output),
                      .rows = step.rows.rows,
                      .sequences = step.tables.sequences,
                      .state_at = step.layout.state_at(scan.state),
                      .heads = state.heads,
                      .key_heads = step.plan.width(scan.keys) / state.rows,
                      .value_size = state.columns,
                      .tiled_heads = scan.tiled_heads,
                      .steps_by_row = step.plan.width(scan.steps) != state.heads,
                      .unit_length = scan.unit_epsilon.has_value(),
                      .unit_epsilon = scan.unit_epsilon.value_or(0),
                      .query_scale = scan.query_scale},
        step.tables.sequence_count * divide_rounding_up(state.columns, scan_columns) * state.heads);
}

void record(Step& step, const Route& route) {
    const Route::Groups groups = route.groups.value_or(Route::Groups{0, 0, 0});
    step.commands->launch({KernelName::route},
                          RouteArguments{.logits = step.value(route.logits),
                                         .bias = step.weights.vector(route.bias),
                                         .choices = step.value(route.choices),
                                         .weights = step.value(route.weights),
                                         .experts = step.plan.width(route.logits),
                                         .used = step.plan.width(route.choices),
                                         .sigmoid = route.score == Route::Score::sigmoid,
                                         .renormalize = route.renormalize,
                                         .groups = groups.count,
                                         .groups_used = groups.used,
                                         .ranked_by = groups.ranked_by,
                                         .scale = route.scale,
                                         .min_total = Route::min_total},
                          step.rows.count);
}

void record(Step& /*step*/, const Exchange& /*exchange*/) {}

void record(Step& step, const KeepOutputRows& keep) {
    step.rows = step.tables.kept;
    if (step.rows.count == 0 || step.rows.count == step.tables.all.count) return;
    for (const ValueId value : keep.values) {
        const int width = step.plan.width(value);
        step.commands->launch({KernelName::keep_rows},
                              KeepArguments{step.value(value), step.rows.rows, step.rows.count, width},
                              workgroups_for(width));
    }
}

}  // namespace

NormArguments Step::norm(const std::optional<Norm>& norm) const {
    if (!norm) return {};
    const auto size_of = [&](std::optional<VectorId> id) {
        return id ? static_cast<int>(plan.vectors[*id].value_count()) : 0;
    };
    return {.weights = weights.vector(norm->weights),
            .bias = weights.vector(norm->bias),
            .size = norm->size,
            .centered = norm->centered,
            .weight_count = size_of(norm->weights),
            .bias_count = size_of(norm->bias),
            .epsilon = norm->epsilon};
}

void Step::copy_columns(int64_t lines, Address source, int source_stride, Address target, int target_stride,
                        int count, const std::optional<Norm>& through) const {
    launch_combine(*this, lines,
                   {.source = source,
                    .target = target,
                    .norm = norm(through),
                    .source_stride = source_stride,
                    .target_stride = target_stride,
                    .count = count,
                    .adapter = -1,
                    .scale = 1});
}

void record_operation(Step& step, const Pass& pass, int index) {
    step.pass = &pass;
    step.operation = index;
    step.scratch_used = 0;
    std::visit([&](const auto& concrete) { record(step, concrete); }, step.plan.operations[index]);
}

}  // namespace taruca::gpu
