#include <algorithm>

#include "backends/cpu/step.h"
#include "tensor/hadamard.h"

namespace taruca::cpu {
namespace {

// Queries, keys or values. A norm wider than a head needs a pass of its own over whole rows.
class Heads {
public:
    Heads(Step& step, std::optional<ValueId> value, std::optional<Norm> norm, int size, int cache_heads)
        : step_(step), norm_(norm), cache_heads_(cache_heads) {
        if (!value) return;
        rows_ = step.rows(*value);
        if (!norm || norm->size <= size) return;
        step.workspace.for_each_row(
            rows_.count, [&](int row, int) { normalize(step, *norm, rows_.whole(row), rows_[row]); });
        norm_.reset();
    }

    // Those that belong to one cache head.
    std::span<float> part(int row, int head) const { return rows_.part(row, head, cache_heads_); }

    // Likewise, with at most their first `count` values normalised.
    std::span<float> normalized(int row, int head, size_t count = std::dynamic_extent) const {
        const std::span<float> heads = part(row, head);
        if (norm_) {
            normalize(step_, *norm_, heads.first(std::min(count, heads.size())), heads.data(),
                      head * std::ssize(heads));
        }
        return heads;
    }

private:
    const Step& step_;
    Rows rows_{};
    std::optional<Norm> norm_;
    int cache_heads_;
};

}  // namespace

int64_t scratch_bytes(const Sizes& /*sizes*/, const PrepareAttention& /*prepare*/) {
    return 0;
}

void run(Step& step, const PrepareAttention& prepare) {
    const Kernels& kernels = step.workspace.kernels;
    const Cache& cache = step.plan.caches[prepare.cache];
    const HeadLayout& layout = step.layout.head_layout(prepare.cache);
    const Heads all_queries(step, prepare.queries, prepare.query_norm, cache.key_size, cache.heads);
    const Heads all_keys(step, prepare.keys, prepare.key_norm, cache.key_size, cache.heads);
    const Heads all_values(step, prepare.values, prepare.value_norm, cache.value_size, cache.heads);

    const auto prepare_head = [&](int row, int head) {
        const Row& place = step.batch.rows[row];
        const auto rotate = [&](std::span<float> heads) {
            if (prepare.rope) step.rotations[*prepare.rope].rotate(kernels, row, cache.key_size, heads);
        };
        if (prepare.rope_first) {
            rotate(all_queries.part(row, head));
            rotate(all_keys.part(row, head));
        }
        const auto queries = all_queries.normalized(row, head);
        const auto key = all_keys.normalized(row, head, cache.latent ? cache.value_size : cache.key_size);
        const auto value = all_values.normalized(row, head);
        for (const auto heads : {queries, key}) {
            if (!prepare.rope_first) rotate(heads);
            if (is_quantized(layout.type)) hadamard_transform(heads, cache.mixed_key_size());
        }
        if (is_quantized(layout.type)) hadamard_transform(value, cache.mixed_value_size());
        if (prepare.temperature)
            kernels.scale(queries.data(), prepare.temperature->factor(place),
                          static_cast<int>(queries.size()));
        if (!prepare.keys || !cache.is_written_at(place.index)) return;
        const int entry = place.index / cache.stride;
        write_head(kernels, layout, key, value, entry % page_positions,
                   step.cache_head(prepare.cache, step.batch.page_of(cache.kind, place, entry), head));
    };

    // A task has a page's worth of rows, so threads seldom write to the same cache line. Whole rows are read
    // faster than parts of them, but few rows need a task for each cache head.
    const int rows = step.row_count();
    const int64_t runs = divide_rounding_up(rows, page_positions);
    const int parts = runs >= 4 * step.workspace.pool.size() ? 1 : cache.heads;
    step.workspace.pool.for_each(runs * parts, [&](int64_t task, int) {
        const auto first = static_cast<int>(task / parts * page_positions);
        for (int row = first; row < std::min(first + page_positions, rows); ++row) {
            for (auto head = static_cast<int>(task % parts); head < cache.heads; head += parts)
                prepare_head(row, head);
        }
    });
}

}  // namespace taruca::cpu
