#include "backends/cpu/products.h"

#include <algorithm>
#include <cstring>

namespace taruca::cpu {
namespace {

// A task unpacks its tile once, so more rows spread that cost, and fewer keep their inputs in the cache.
constexpr int most_task_rows = 256;
constexpr int fewest_split_rows = 32;
constexpr int tasks_wanted_by_thread = 4;

int64_t chunks_of(const Matrix& matrix) {
    return divide_rounding_up(matrix.inputs, chunk_values);
}

// The first factor whose prepared rows `factor` can use, which may be itself.
const Factor& first_alike(std::span<const Factor> factors, const Factor& factor) {
    return *std::ranges::find(factors, factor.matrix->kernels.prepare,
                              [](const Factor& other) { return other.matrix->kernels.prepare; });
}

void prepare_row(const Factor& factor, const float* values, std::span<const int> places) {
    const Matrix& matrix = *factor.matrix;
    const PreparedRows first = factor.for_expert(0, places.front()).prepared;
    matrix.kernels.prepare(values, matrix.inputs, first);
    for (const int place : places.subspan(1)) {
        std::byte* copy = factor.for_expert(0, place).prepared.data;
        for (int64_t chunk = 0; chunk < chunks_of(matrix); ++chunk) {
            std::memcpy(copy + chunk * first.chunk_stride, first.data + chunk * first.chunk_stride,
                        matrix.kernels.chunk_bytes);
        }
    }
}

void multiply_tile(const Kernels& kernels, const Factor& factor, int tile, int first_row, int rows,
                   float* sums) {
    const Matrix& matrix = *factor.matrix;
    std::fill_n(sums, rows * kernels.tile_columns, 0.0F);
    matrix.kernels.multiply({matrix.tile(factor.expert, tile), matrix.inputs,
                             factor.for_expert(0, first_row).prepared, rows, sums});
    if (factor.bias != nullptr) kernels.add_bias(sums, rows, factor.bias + tile * kernels.tile_columns);
}

// `sums` has room for twice most_task_rows.
void run_task(const Kernels& kernels, const Product& product, int tile, int first_row, int rows,
              float* sums) {
    if (product.gate.matrix != nullptr) {
        float* ups = sums + rows * kernels.tile_columns;
        multiply_tile(kernels, product.gate, tile, first_row, rows, sums);
        multiply_tile(kernels, product.factor, tile, first_row, rows, ups);
        kernels.gate(sums, ups, rows);
    } else {
        multiply_tile(kernels, product.factor, tile, first_row, rows, sums);
    }
    const int first_column = tile * kernels.tile_columns;
    kernels.store_tile({.sums = sums,
                        .rows = rows,
                        .columns = std::min(kernels.tile_columns, product.output.width - first_column),
                        .output = product.output[first_row] + first_column,
                        .output_stride = product.output.width,
                        .accumulate = product.accumulate});
}

int64_t count_tasks(const Product& product, int task_rows) {
    return product.factor.matrix->tiles * divide_rounding_up(product.output.count, task_rows);
}

int64_t sums_by_thread(const Kernels& kernels) {
    return 2 * most_task_rows * kernels.tile_columns;
}

}  // namespace

void normalize(const Kernels& kernels, const Source& source, std::span<const float> values, float* output) {
    for (size_t first = 0; first < values.size(); first += source.norm_size) {
        kernels.rms_norm(&values[first], source.norm_weights, source.norm_size, source.epsilon,
                         output + first);
    }
}

int64_t prepare_scratch_bytes(const Matrix& matrix, int64_t rows, int threads) {
    return Arena::bytes_for<std::byte>(chunks_of(matrix) * rows * matrix.kernels.chunk_bytes) +
           Arena::bytes_for<float>(int64_t{threads} * matrix.inputs);
}

void prepare(Workspace& workspace, const Source& source, std::span<Factor> factors, Scatter scatter) {
    for (Factor& factor : factors) {
        const int64_t stride =
            int64_t{source.rows.count} * scatter.copies * factor.matrix->kernels.chunk_bytes;
        const Factor& alike = first_alike(factors, factor);
        factor.prepared =
            &alike != &factor
                ? alike.prepared
                : PreparedRows{workspace.scratch.take<std::byte>(chunks_of(*factor.matrix) * stride), stride};
    }
    const int threads = workspace.pool.size();
    const Rows normalized{workspace.scratch.take<float>(int64_t{threads} * source.rows.width), threads,
                          source.rows.width};
    workspace.for_each_row(source.rows.count, [&](int row, int thread) {
        const float* values = source.rows[row];
        if (source.norm_weights != nullptr) {
            normalize(workspace.kernels, source, source.rows.part(row, 0, 1), normalized[thread]);
            values = normalized[thread];
        }
        const std::span<const int> places =
            scatter.places.empty() ? std::span<const int>(&row, 1)
                                   : scatter.places.subspan(int64_t{row} * scatter.copies, scatter.copies);
        for (const Factor& factor : factors) {
            if (&first_alike(factors, factor) == &factor) prepare_row(factor, values, places);
        }
    });
}

int64_t multiply_scratch_bytes(const Kernels& kernels, int64_t products, int threads) {
    return Arena::bytes_for<int64_t>(products + 1) +
           Arena::bytes_for<float>(threads * sums_by_thread(kernels));
}

void multiply(Workspace& workspace, std::span<const Product> products) {
    const Kernels& kernels = workspace.kernels;
    const int threads = workspace.pool.size();
    const std::span first_tasks(workspace.scratch.take<int64_t>(std::ssize(products) + 1),
                                products.size() + 1);
    float* const sums = workspace.scratch.take<float>(threads * sums_by_thread(kernels));

    int task_rows = 2 * most_task_rows;
    do {
        task_rows /= 2;
        first_tasks[0] = 0;
        for (size_t index = 0; index < products.size(); ++index) {
            first_tasks[index + 1] = first_tasks[index] + count_tasks(products[index], task_rows);
        }
    } while (first_tasks.back() < tasks_wanted_by_thread * threads && task_rows > fewest_split_rows);

    workspace.pool.for_each(first_tasks.back(), [&](int64_t task, int thread) {
        const auto index = std::ranges::upper_bound(first_tasks, task) - first_tasks.begin() - 1;
        const Product& product = products[index];
        const int tiles = product.factor.matrix->tiles;
        const auto own = static_cast<int>(task - first_tasks[index]);
        // Equal runs of rows, in whole register tiles.
        const int64_t runs = divide_rounding_up(product.output.count, task_rows);
        const auto run = static_cast<int>(round_up(divide_rounding_up(product.output.count, runs), 4));
        const int first_row = own / tiles * run;
        const int rows = std::min(run, product.output.count - first_row);
        run_task(kernels, product, own % tiles, first_row, rows, sums + thread * sums_by_thread(kernels));
    });
}

}  // namespace taruca::cpu
