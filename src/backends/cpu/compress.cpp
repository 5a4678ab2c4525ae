#include <algorithm>

#include "backends/cpu/step.h"
#include "tensor/hadamard.h"

namespace taruca::cpu {
namespace {

constexpr int pooling_rows = 4;  // of scratch, each as wide as an entry

float* pending_row(const Step& step, const Compress& compress, const Row& row, int index) {
    return reinterpret_cast<float*>(step.cache_entry(compress.pending, row, index, 0));
}

void keep_pending(const Step& step, const Compress& compress, int row) {
    const Row& place = step.batch.rows[row];
    const std::span<const float> keys = step.rows(compress.keys).whole(row);
    float* next = std::ranges::copy(keys, pending_row(step, compress, place, place.index)).out;
    if (compress.gates) {
        const float* gates = step.rows(compress.gates->value)[row];
        const float* bias = step.weights[compress.gates->bias] +
                            place.index % step.plan.caches[compress.cache].stride * keys.size();
        next = std::transform(gates, gates + keys.size(), bias, next, std::plus());
    }
    std::ranges::copy(place.position, next);
}

// Leaves the entry in the first row of `scratch`.
void pool_run(const Step& step, const Compress& compress, const Row& last, Rows scratch) {
    const Kernels& kernels = step.workspace.kernels;
    const int stride = step.plan.caches[compress.cache].stride;
    const int size = scratch.width;
    const int width = step.plan.width(compress.keys);
    const int first = step.plan.caches[compress.pending].first_visible(last.index);
    const auto keys_at = [&](int index) {
        return pending_row(step, compress, last, index) + (index + stride <= last.index ? 0 : width - size);
    };
    float* const sums = scratch[0];
    std::fill_n(sums, size, 0.0F);
    if (!compress.gates) {
        for (int index = first; index <= last.index; ++index)
            kernels.add_scaled(keys_at(index), 1, size, sums);
        return kernels.scale(sums, 1 / static_cast<float>(last.index + 1 - first), size);
    }

    float* const totals = scratch[1];
    float* const largest = scratch[2];
    float* const weights = scratch[3];
    std::fill_n(totals, size, 0.0F);
    std::copy_n(keys_at(first) + width, size, largest);
    for (int index = first + 1; index <= last.index; ++index)
        std::transform(largest, largest + size, keys_at(index) + width, largest,
                       [](float one, float other) { return std::max(one, other); });
    for (int index = first; index <= last.index; ++index) {
        const float* keys = keys_at(index);
        std::transform(keys + width, keys + width + size, largest, weights, std::minus());
        kernels.activate({Function::exponential}, weights, nullptr, size, weights);
        kernels.add_scaled(weights, 1, size, totals);
        kernels.activate({Function::identity}, weights, keys, size, weights);
        kernels.add_scaled(weights, 1, size, sums);
    }
    std::transform(sums, sums + size, totals, sums, std::divides());
}

}  // namespace

int64_t scratch_bytes(const Sizes& sizes, const Compress& compress) {
    return sizes.thread_rows_bytes(pooling_rows * sizes.plan.caches[compress.cache].key_size);
}

void run(Step& step, const Compress& compress) {
    Workspace& workspace = step.workspace;
    const Cache& cache = step.plan.caches[compress.cache];
    const HeadLayout& layout = step.layout.head_layout(compress.cache);
    const Rows scratch = workspace.thread_rows(pooling_rows * cache.key_size);
    workspace.for_each_row(step.row_count(), [&](int row, int) { keep_pending(step, compress, row); });
    workspace.for_each_row(step.row_count(), [&](int row, int thread) {
        const Row& place = step.batch.rows[row];
        if (!cache.is_written_at(place.index)) return;
        pool_run(step, compress, place, {scratch[thread], pooling_rows, cache.key_size});
        const std::span<float> entry = scratch.part(thread, 0, pooling_rows);
        if (compress.norm) normalize(step, *compress.norm, entry, entry.data());
        if (compress.rope) {
            Row first = place;
            const float* end = pending_row(step, compress, place, place.index + 1 - cache.stride) +
                               step.plan.caches[compress.pending].key_size;
            std::copy(end - first.position.size(), end, first.position.begin());
            Rotation rotation(step.plan.ropes[*compress.rope], 1);
            rotation.set_row(0, first);
            rotation.rotate(workspace.kernels, 0, cache.key_size, entry);
        }
        if (is_quantized(layout.type)) hadamard_transform(entry, cache.mixed_key_size());
        const int index = place.index / cache.stride;
        write_head(workspace.kernels, layout, entry, {}, index % page_positions,
                   step.cache_head(compress.cache, step.batch.page_of(cache.kind, place, index), 0));
    });
}

}  // namespace taruca::cpu
