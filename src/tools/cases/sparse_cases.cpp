// Cases for indexers, compressed caches and attention over gathered entries.
#include <cmath>

#include "tensor/tensor_transforms.h"
#include "tools/cases/case_builder.h"

namespace taruca::cases {
namespace {

class SparseCase : CaseBuilder {
public:
    // A row's token is one of few, so equal keys abound, and with them ties.
    Plan choices(int heads, int size) {
        const CacheId cache = plan.caches.add(keys_alone(size));
        const Select select{prepare(cache, heads, true), normal_inputs(heads), cache, plan.add_value(20)};
        append(select);
        return finish(select.choices);
    }

    // Over the runs that an indexer of their mean keys chooses.
    Plan chosen_runs(Cache cache, int group, int count, bool tail) {
        cache.gathered = true;
        Attend attend{.cache = plan.caches.add(cache),
                      .scale = 0.25F,
                      .selection = Selection{choose_runs(4, count), 4, tail}};
        return attend_to(attend, prepare(attend.cache, cache.heads * group, true));
    }

    // Over a window, and over some or all of the entries that pool runs by their gates.
    Plan pooled_runs(int stride, bool overlap) {
        constexpr int size = 21;
        constexpr int heads = 3;
        const int width = overlap ? 2 * size : size;
        Cache shape = keys_alone(size, stride);
        shape.gathered = true;
        Compress compress{
            .keys = normal_inputs(width),
            .gates = {{normal_inputs(width, 2), vector(stride * width, 0, 1)}},
            .norm = norm(size),
            .rope = plan.ropes.add({Rope::Pairing::adjacent, {1, 0.3F, 0.1F}, 1.1F, 15, {0, 1, 2}}),
            .pending = plan.caches.add(pending_cache(shape, width, true)),
            .cache = plan.caches.add(shape)};
        append(compress);
        shape.stride = 1;
        shape.window = 19;
        Attend attend{.cache = compress.cache,
                      .scale = 0.25F,
                      .sinks = vector(heads, 2, 2),
                      .nearby = plan.caches.add(shape),
                      .output_rope = compress.rope};
        if (overlap) attend.selection = {choose_runs(stride, 7)};
        return attend_to(attend, prepare(*attend.nearby, heads, true));
    }

private:
    static Cache keys_alone(int size, int stride = 1) {
        return {.heads = 1, .key_size = size, .value_size = size, .latent = true, .stride = stride};
    }

    // Returns the queries.
    ValueId prepare(CacheId id, int heads, bool fills) {
        const Cache cache = plan.caches[id];
        PrepareAttention operation{.queries = normal_inputs(heads * cache.key_size), .cache = id};
        if (fills) operation.keys = normal_inputs(cache.heads * cache.key_size);
        if (!cache.latent) operation.values = normal_inputs(cache.heads * cache.value_size);
        append(operation);
        return operation.queries;
    }

    // The keys have few digits, so their means are exact, and round alike on every back end.
    ValueId choose_runs(int stride, int count) {
        constexpr int size = 32;
        const Cache shape = keys_alone(size, stride);
        const Compress compress{
            .keys = embed(map_values(random.normal({size, vocabulary}, 0, 1),
                                     [](float key) { return std::round(key * 64) / 64; })),
            .pending = plan.caches.add(pending_cache(shape, size, false)),
            .cache = plan.caches.add(shape)};
        append(compress);
        const Select select{prepare(compress.cache, 3, false), {}, compress.cache, plan.add_value(count)};
        append(select);
        return select.choices;
    }

    Plan attend_to(Attend attend, ValueId queries) {
        const Cache& cache = plan.caches[attend.cache];
        attend.queries = queries;
        attend.output = plan.add_value(plan.width(queries) / cache.key_size * cache.value_size);
        append(attend);
        return finish(attend.output);
    }
};

}  // namespace

void add_sparse_cases(Cases& cases) {
    using enum TensorType;
    const auto add = [&](std::string name, TensorType type, int length, std::function<Plan()> build) {
        cases.push_back({std::move(name), type, std::move(build), {length, 1, 40}});
    };
    for (const TensorType type : {f32, f16, q8_0, q4_0}) {
        add("select", type, type == f16 ? 560 : 70, [] { return SparseCase().choices(5, 32); });
        add("attend to chosen runs", type, 150,
            [] { return SparseCase().chosen_runs({2, 32, 64}, 2, 9, true); });
    }
    add("select, many heads", f16, 70, [] { return SparseCase().choices(29, 11); });
    add("attend to many runs, latent", f16, 300,
        [] { return SparseCase().chosen_runs({1, 11, 6, 0, false, true}, 19, 67, false); });
    add("compress", f32, 150, [] { return SparseCase().pooled_runs(37, false); });
    add("compress, with overlap", f32, 150, [] { return SparseCase().pooled_runs(4, true); });
}

}  // namespace taruca::cases
