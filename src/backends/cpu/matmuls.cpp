#include "backends/cpu/matmuls.h"

#include <algorithm>
#include <cstring>

#include "tensor/hadamard.h"

namespace taruca::cpu {
namespace {

// A task unpacks its tile once, so more rows spread that cost, and fewer keep their inputs in the cache.
constexpr int max_task_rows = 256;
constexpr int tasks_wanted_by_thread = 4;
constexpr int min_split_rows = 32;  // to even out the threads
constexpr int min_shared_rows = 8;  // to give each any work

// An InputTransform.
struct Transform {
    const float* order = nullptr;
    const float* signs = nullptr;
    int hadamard_size = 0;

    bool operator==(const Transform&) const = default;

    void apply(const float* input, int64_t layer, std::span<float> output) const {
        for (size_t index = 0; index < output.size(); ++index) {
            const float value =
                input[order != nullptr ? static_cast<size_t>(order[layer * output.size() + index]) : index];
            output[index] = signs != nullptr ? value * signs[index] : value;
        }
        if (hadamard_size > 0) hadamard_transform(output, hadamard_size);
    }
};

// A matrix, the slots that it multiplies, and what then happens to the sums, in this order.
struct Factor {
    const Matrix* matrix;
    PreparedRows prepared{};
    const float* scales = nullptr;  // by matrix of the stack
    std::span<const Factor> updates;
    const float* slot_scales = nullptr;
    const float* bias = nullptr;
    Transform transform{};

    PreparedRows from(int64_t slot) const {
        return {prepared.data + slot * matrix->kernels.chunk_bytes, prepared.chunk_stride};
    }
};

// A matmul's share for one matrix of a stack, or for one shard of that.
struct MatrixTask {
    const Matmul* matmul;
    const Factor* factor;  // followed by the matmul's `up`, if it has one
    int layer;
    int first_slot;
    Rows output;
    int first_tile;
    int tiles;
    int64_t end_task;  // counted over all jobs
};

int64_t chunks_of(const Matrix& matrix) {
    return divide_rounding_up(matrix.inputs, chunk_values);
}

int64_t sums_by_thread(const Kernels& kernels) {
    return 2 * max_task_rows * kernels.tile_columns;
}

// The first factor whose prepared rows `factor` can use, which may be itself.
const Factor& first_alike(std::span<const Factor> factors, const Factor& factor) {
    return *std::ranges::find_if(factors, [&](const Factor& other) {
        return other.matrix->kernels.prepare == factor.matrix->kernels.prepare &&
               other.transform == factor.transform;
    });
}

// The matrix of a stack that a slot meets.
int layer_of(const Grouping& grouping, int slot) {
    const auto place = std::ranges::upper_bound(grouping.firsts, slot) - grouping.firsts.begin();
    return std::max(static_cast<int>(place) - 1, 0);
}

// `count` values from `first` on, which starts a chunk.
void prepare_row(const Factor& factor, const float* values, int first, int count,
                 std::span<const int> places) {
    const Matrix& matrix = *factor.matrix;
    count = std::min(count, matrix.inputs - first);
    const int64_t stride = factor.prepared.chunk_stride;
    const auto start_of = [&](int place) { return factor.from(place).data + first / chunk_values * stride; };
    const std::byte* const original = start_of(places.front());
    matrix.kernels.prepare(values + first, count, {start_of(places.front()), stride});
    for (const int place : places.subspan(1)) {
        for (int64_t chunk = 0; chunk * chunk_values < count; ++chunk)
            std::memcpy(start_of(place) + chunk * stride, original + chunk * stride,
                        matrix.kernels.chunk_bytes);
    }
}

// Prepares the source's rows for each factor, once for each distinct form.
void prepare(Step& step, const Source& source, std::span<Factor> factors, const Grouping& grouping) {
    Workspace& workspace = step.workspace;
    const std::span<const int> places = grouping.places;
    const size_t copies = places.empty() ? 1 : places.size() / source.rows.count;
    for (Factor& factor : factors) {
        const auto stride =
            static_cast<int64_t>(copies) * source.rows.count * factor.matrix->kernels.chunk_bytes;
        const Factor& alike = first_alike(factors, factor);
        factor.prepared =
            &alike != &factor
                ? alike.prepared
                : PreparedRows{workspace.scratch.take<std::byte>(chunks_of(*factor.matrix) * stride), stride};
    }
    // A transform needs the whole row, and `room` for another.
    const auto prepare_all = [&](int row, const float* values, int first, int count, float* room) {
        const auto own =
            places.empty() ? std::span<const int>(&row, 1) : places.subspan(row * copies, copies);
        for (const Factor& factor : factors) {
            if (&first_alike(factors, factor) != &factor) continue;
            if (factor.transform == Transform{}) {
                prepare_row(factor, values, first, count, own);
                continue;
            }
            const size_t alike = factor.transform.order != nullptr ? 1 : own.size();  // slots
            for (size_t done = 0; done < own.size(); done += alike) {
                factor.transform.apply(values, layer_of(grouping, own[done]),
                                       {room, static_cast<size_t>(factor.matrix->inputs)});
                prepare_row(factor, room, first, count, own.subspan(done, alike));
            }
        }
    };
    const bool transforms =
        std::ranges::any_of(factors, [](const Factor& factor) { return factor.transform != Transform{}; });
    if (!source.norm && !transforms) {
        return workspace.for_each_part(source.rows.count, source.rows.width,
                                       [&](int row, int first, int count) {
                                           prepare_all(row, source.rows[row], first, count, nullptr);
                                       });
    }
    const Rows normalized = workspace.thread_rows(source.norm ? source.rows.width : 0);
    const Rows transformed = workspace.thread_rows(transforms ? factors.front().matrix->inputs : 0);
    workspace.for_each_row(source.rows.count, [&](int row, int thread) {
        if (source.norm) normalize(step, *source.norm, source.rows.whole(row), normalized[thread]);
        prepare_all(row, source.norm ? normalized[thread] : source.rows[row], 0, source.rows.width,
                    transformed[thread]);
    });
}

// One tile or one strip of one matrix, for some of its slots.
struct Task {
    int layer;
    int strip;
    bool alone;
    int first_slot;
    int rows;
};

void add_matmul(const Factor& factor, const Task& task, float* sums) {
    const Matrix& matrix = *factor.matrix;
    matrix.kernels.multiply({matrix.tile(task.layer, task.strip, task.alone), matrix.inputs,
                             factor.from(task.first_slot), task.rows, sums});
}

void find_sums(const Kernels& kernels, const Factor& factor, const Task& task, float* sums) {
    const int columns = kernels.tile_columns;
    std::fill_n(sums, task.rows * columns, 0.0F);
    add_matmul(factor, task, sums);
    if (factor.scales != nullptr) kernels.scale(sums, factor.scales[task.layer], task.rows * columns);
    for (const Factor& update : factor.updates) add_matmul(update, task, sums);
    for (int row = 0; factor.slot_scales != nullptr && row < task.rows; ++row)
        kernels.scale(sums + row * columns, factor.slot_scales[task.first_slot + row], columns);
    if (factor.bias == nullptr) return;
    kernels.add_bias(sums, task.rows,
                     factor.bias + int64_t{task.layer} * factor.matrix->outputs +
                         task.strip * factor.matrix->strip_columns);
}

// `sums` has room for twice max_task_rows.
void run_task(const Kernels& kernels, const MatrixTask& job, const Task& task, float* sums) {
    const Matrix& matrix = *job.factor->matrix;
    const int first_column = task.strip * matrix.strip_columns;
    if (first_column >= matrix.outputs) return;  // a strip of padding
    const Matmul& matmul = *job.matmul;
    const int count = task.rows * kernels.tile_columns;
    float* const ups = matmul.up != nullptr ? sums + count : nullptr;
    find_sums(kernels, job.factor[0], task, sums);
    if (ups != nullptr) find_sums(kernels, job.factor[1], task, ups);
    if (matmul.activation != nullptr) kernels.activate(*matmul.activation, sums, ups, count, sums);
    const int columns = task.alone ? matrix.strip_columns : kernels.tile_columns;
    kernels.store_tile({.sums = sums,
                        .rows = task.rows,
                        .columns = std::min(columns, matrix.outputs - first_column),
                        .output = job.output[task.first_slot - job.first_slot] + first_column,
                        .output_stride = job.output.width,
                        .accumulate = matmul.accumulate});
}

// Only matrices that have slots get jobs: one for each shard, node by node.
std::span<MatrixTask> list_jobs(Arena& scratch, std::span<const Matmul> matmuls, const Factor* factor,
                                const Grouping& grouping) {
    const int layers = factor->matrix->experts;
    const auto nodes = std::ssize(factor->matrix->shards);
    MatrixTask* const jobs = scratch.take<MatrixTask>(std::ssize(matmuls) * layers * nodes);
    size_t count = 0;
    for (const Matmul& matmul : matmuls) {
        for (int layer = 0; layer < layers; ++layer) {
            if (grouping.firsts.empty()) {
                jobs[count++] = {&matmul, factor, layer, 0, matmul.output};
            } else if (const int first = grouping.firsts[layer]; grouping.firsts[layer + 1] > first) {
                float* const output = grouping.side_by_side ? matmul.output.part(0, layer, layers).data()
                                                            : matmul.output[first];
                jobs[count++] = {&matmul,
                                 factor,
                                 layer,
                                 first,
                                 {output, grouping.firsts[layer + 1] - first, matmul.output.width}};
            }
        }
        factor += matmul.up != nullptr ? 2 : 1;
    }
    for (size_t index = 0; index < count * nodes; ++index) {
        jobs[index] = jobs[index % count];
        const Matrix::Shard& shard = jobs[index].factor->matrix->shards[index / count];
        jobs[index].first_tile = shard.first_tile;
        jobs[index].tiles = shard.tiles;
    }
    return {jobs, count * nodes};
}

void run_jobs(Workspace& workspace, std::span<MatrixTask> jobs) {
    const Rows sums = workspace.thread_rows(sums_by_thread(workspace.kernels));
    const int threads = workspace.pool.size();
    int task_rows = max_task_rows;
    int tile_parts = 1;
    const auto count_tasks = [&] {
        int64_t tasks = 0;
        for (MatrixTask& job : jobs)
            job.end_task = tasks += job.tiles * tile_parts * divide_rounding_up(job.output.count, task_rows);
        return tasks;
    };
    while (count_tasks() < tasks_wanted_by_thread * threads && task_rows > min_split_rows) task_rows /= 2;
    while (count_tasks() < threads && task_rows > min_shared_rows) task_rows /= 2;
    if (count_tasks() < threads) tile_parts = tile_vectors;

    workspace.pool.for_each(count_tasks(), [&](int64_t task, int thread) {
        const MatrixTask& job = *std::ranges::upper_bound(jobs, task, {}, &MatrixTask::end_task);
        const int parts = job.tiles * tile_parts;
        // Equal runs of rows, in whole register tiles.
        const int64_t runs = divide_rounding_up(job.output.count, task_rows);
        const auto run = static_cast<int>(round_up(divide_rounding_up(job.output.count, runs), 4));
        const auto own = static_cast<int>(task - (job.end_task - runs * parts));
        const int first_row = own / parts * run;
        run_task(workspace.kernels, job,
                 {.layer = job.layer,
                  .strip = job.first_tile * tile_vectors + own % parts * (tile_vectors / tile_parts),
                  .alone = tile_parts > 1,
                  .first_slot = job.first_slot + first_row,
                  .rows = std::min(run, job.output.count - first_row)},
                 sums[thread]);
    });
}

// Takes the source down to an adapter's rank, and returns the factor that takes it up again.
Factor apply_down(Step& step, const Source& source, const Lora& update, Grouping grouping) {
    Arena& scratch = step.workspace.scratch;
    const int slots = grouping.firsts.empty() ? source.rows.count : grouping.firsts.back();
    float* const lora_scales = scratch.take<float>(slots);
    for (int slot = 0; slot < slots; ++slot) {
        const Row& row = step.batch.rows[grouping.rows.empty() ? slot : grouping.rows[slot]];
        lora_scales[slot] = step.batch.lora_scale(row, update.adapter) * update.scale;
    }
    Factor down{.matrix = &step.weights[update.down], .slot_scales = lora_scales};
    const Matmul narrow{.output = step.workspace.take_rows(slots, down.matrix->outputs)};
    grouping.side_by_side = false;
    prepare(step, source, {&down, 1}, grouping);
    run_jobs(step.workspace, list_jobs(scratch, {&narrow, 1}, &down, grouping));

    Factor up{&step.weights[update.up]};
    prepare(step, {narrow.output}, {&up, 1}, {});
    return up;
}

Factor factor_of(Step& step, const Source& source, const Linear& linear, const Grouping& grouping) {
    if (step.observer) show_inputs(step, source, linear.matrix, grouping);
    const std::span<Factor> updates = step.workspace.scratch.make<Factor>(std::ssize(linear.updates));
    size_t count = 0;
    for (const Lora& update : linear.updates) {
        const auto uses = [&](const Row& row) { return step.batch.lora_scale(row, update.adapter) != 0; };
        if (std::ranges::any_of(step.batch.rows, uses))
            updates[count++] = apply_down(step, source, update, grouping);
    }
    const InputTransform transform = linear.transform.value_or(InputTransform{});
    return {
        .matrix = &step.weights[linear.matrix],
        .scales = step.vector(linear.scale),
        .updates = updates.first(count),
        .slot_scales = grouping.scales,
        .bias = step.vector(linear.bias),
        .transform = {step.vector(transform.order), step.vector(transform.signs), transform.hadamard_size}};
}

int64_t matrix_scratch_bytes(const Sizes& sizes, MatrixId id, int64_t slots) {
    const Matrix matrix(sizes.plan.matrices[id], sizes.kernels);
    return Arena::bytes_for<std::byte>(chunks_of(matrix) * slots * matrix.kernels.chunk_bytes) +
           sizes.thread_rows_bytes(matrix.inputs) + sizes.thread_rows_bytes(sums_by_thread(sizes.kernels)) +
           Arena::bytes_for<Factor>(2) + Arena::bytes_for<MatrixTask>(matrix.experts * sizes.nodes);
}

}  // namespace

void show_inputs(const Step& step, const Source& source, MatrixId matrix, const Grouping& grouping) {
    std::vector<float> normalized(source.rows.width);
    const size_t copies = grouping.places.empty() ? 1 : grouping.places.size() / source.rows.count;
    for (int row = 0; row < source.rows.count; ++row) {
        if (source.norm) normalize(step, *source.norm, source.rows.whole(row), normalized.data());
        const std::span<const float> input(source.norm ? normalized.data() : source.rows[row],
                                           step.weights[matrix].inputs);
        for (size_t copy = 0; copy < copies; ++copy) {
            const int slot = grouping.places.empty() ? row : grouping.places[row * copies + copy];
            step.observer(matrix, layer_of(grouping, slot), input);
        }
    }
}

int64_t multiply_scratch_bytes(const Sizes& sizes, const Linear& linear, int64_t slots) {
    int64_t bytes = matrix_scratch_bytes(sizes, linear.matrix, slots);
    if (linear.transform) bytes += sizes.thread_rows_bytes(sizes.plan.matrices[linear.matrix].row_length());
    for (const Lora& update : linear.updates) {
        bytes += matrix_scratch_bytes(sizes, update.down, slots) +
                 matrix_scratch_bytes(sizes, update.up, slots) + Arena::bytes_for<float>(slots) +
                 Arena::bytes_for<float>(slots * sizes.plan.matrices[update.up].row_length());
    }
    return bytes;
}

void multiply(Step& step, const Source& source, std::span<const Matmul> matmuls, const Grouping& grouping) {
    const std::span<Factor> factors = step.workspace.scratch.make<Factor>(2 * std::ssize(matmuls));
    size_t count = 0;
    for (const Matmul& matmul : matmuls) {
        factors[count++] = factor_of(step, source, *matmul.linear, grouping);
        if (matmul.up != nullptr) factors[count++] = factor_of(step, source, *matmul.up, grouping);
    }
    prepare(step, source, factors.first(count), grouping);
    step.workspace.pool.read_ahead(step.upcoming);
    run_jobs(step.workspace, list_jobs(step.workspace.scratch, matmuls, factors.data(), grouping));
}

}  // namespace taruca::cpu
