#include <cmath>
#include <utility>

#include "backends/gpu/extras.h"
#include "backends/gpu/step.h"

namespace taruca::gpu {
namespace {

// With fewer workgroups than this, a large GPU would idle, so each segment gets one of its own.
constexpr int64_t ample_attending = 256;
constexpr int64_t partial_floats = 4 << 20;
static_assert(ample_attending <= arrival_counts);
// Beyond so many segments, one workgroup would take longer to merge them than a launch does.
constexpr int max_merged_in_place = 64;

HeadArguments heads_of(const Step& step, ValueId value, int size, int mixed_size) {
    const int mixed = is_quantized(step.layout.type()) ? mixed_size & -mixed_size : 0;
    return {.values = step.value(value),
            .rows = step.rows.rows,
            .heads = step.plan.width(value) / size,
            .size = size,
            .mixed_size = mixed,
            .mixed_scale = mixed > 0 ? 1 / std::sqrt(static_cast<float>(mixed)) : 1};
}

void launch_heads(const Step& step, const HeadArguments& arguments, Order order) {
    step.commands->launch({KernelName::prepare_heads, step.layout.type()}, arguments,
                          int64_t{step.rows.count} * arguments.heads, order);
}

// The first are the queries.
void launch_heads(const Step& step, std::span<const HeadArguments> launches) {
    for (const HeadArguments& arguments : launches)
        launch_heads(step, arguments, arguments.stores != 0 ? Order::alongside : Order::after);
}

// Whether an Attend comes next that alone needs these queries, and for one row.
bool can_put_off(const Step& step, const PrepareAttention& prepare) {
    if (!step.traits.has_extras || step.tables.all.count != 1) return false;
    auto later = std::span(step.plan.operations).first(step.pass->end).subspan(step.operation + 1);
    if (!later.empty() && std::holds_alternative<KeepOutputRows>(later.front()) && step.tables.kept.count > 0)
        later = later.subspan(1);
    const auto* attend = later.empty() ? nullptr : std::get_if<Attend>(&later.front());
    if (attend == nullptr || attend->queries != prepare.queries || attend->output == prepare.queries ||
        attend->cache != prepare.cache || attend->cross)
        return false;
    const auto reads_them = [&](const Operation& operation) {
        return std::ranges::count(values_of(operation), prepare.queries) > 0;
    };
    return std::ranges::none_of(later.subspan(1), reads_them) && step.pass->result != prepare.queries &&
           (!step.pass->hidden || step.pass->hidden->value != prepare.queries);
}

// Launches the heads that were put off, unless attention can take them in.
FusedAttendArguments take_heads(Step& step, const AttendArguments& arguments, bool in_one_wave) {
    const std::vector<HeadArguments> heads = std::exchange(step.put_off, {});
    const bool overwrites = arguments.heads != arguments.cache_heads &&
                            std::ranges::count(heads, arguments.target, &HeadArguments::values) > 0;
    FusedAttendArguments fused{};
    if (overwrites || !in_one_wave) {
        launch_heads(step, heads);
    } else {
        for (const HeadArguments& one : heads) fused.prepared.at(fused.prepared_count++) = one;
    }
    return fused;
}

// The norm covers the first `count` values of each row. One that is not by head is a launch of its own.
void add_norm(const Step& step, HeadArguments& arguments, const std::optional<Norm>& norm, int count) {
    const int width = arguments.heads * arguments.size;
    if (!norm) return;
    if (arguments.heads == 1 ? norm->size == count : norm->size == arguments.size && count == width) {
        arguments.norm = step.norm(norm);
    } else {
        step.copy_columns(step.rows.count, arguments.values, width, arguments.values, width, count, norm);
    }
}

void add_rope(const Step& step, HeadArguments& arguments, std::optional<RopeId> id) {
    if (!id) return;
    const Rope& rope = step.plan.ropes[*id];
    arguments.rotations = step.tables.rotations[static_cast<size_t>(*id)];
    arguments.pairs = static_cast<int>(rope.frequencies.size());
    arguments.first_turned = rope.first;
    arguments.adjacent = rope.pairing == Rope::Pairing::adjacent;
}

// The most that any run of the batch may see.
int segments_seen(const Step& step, const Attend& attend) {
    const int window = step.plan.caches[attend.cache].window;
    if (window == 0 || attend.cross) return step.tables.segments;
    const auto behind = divide_rounding_up(int64_t{window} + step.traits.max_run(), segment_positions);
    return static_cast<int>(std::min<int64_t>(step.tables.segments, behind + 1 + step.tables.segments_ahead));
}

}  // namespace

void record(Step& step, const PrepareAttention& prepare) {
    const Cache& cache = step.plan.caches[prepare.cache];
    std::vector<HeadArguments> launches;
    for (const std::optional<ValueId> value : {std::optional(prepare.queries), prepare.keys}) {
        if (!prepare.rope_first || !value) continue;
        HeadArguments turned = heads_of(step, *value, cache.key_size, 0);
        add_rope(step, turned, prepare.rope);
        launch_heads(step, turned, Order::after);
    }

    HeadArguments queries = heads_of(step, prepare.queries, cache.key_size, cache.mixed_key_size());
    add_norm(step, queries, prepare.query_norm, step.plan.width(prepare.queries));
    if (!prepare.rope_first) add_rope(step, queries, prepare.rope);
    if (prepare.temperature) {
        queries.temperature_length = prepare.temperature->length;
        queries.temperature_offset = prepare.temperature->offset;
        queries.temperature_scale = prepare.temperature->scale;
    }
    launches.push_back(queries);
    if (prepare.keys) {
        HeadArguments keys = heads_of(step, *prepare.keys, cache.key_size, cache.mixed_key_size());
        add_norm(step, keys, prepare.key_norm,
                 cache.latent ? cache.value_size : step.plan.width(*prepare.keys));
        if (!prepare.rope_first) add_rope(step, keys, prepare.rope);
        keys.part = step.layout.keys(prepare.cache);
        keys.stores = 1;
        launches.push_back(keys);
    }
    if (prepare.values) {
        HeadArguments values = heads_of(step, *prepare.values, cache.value_size, cache.mixed_value_size());
        add_norm(step, values, prepare.value_norm, step.plan.width(*prepare.values));
        values.part = step.layout.values(prepare.cache);
        values.stores = 1;
        launches.push_back(values);
    }
    if (can_put_off(step, prepare)) {
        step.put_off = std::move(launches);
    } else {
        launch_heads(step, launches);
    }
}

void record(Step& step, const Attend& attend) {
    const Cache& cache = step.plan.caches[attend.cache];
    const int heads = step.plan.width(attend.queries) / cache.key_size;
    const int run_queries = step.rows.max_run * (heads / cache.heads);
    const Kernel kernel{KernelName::attend, step.layout.type(), run_queries <= 8 ? 4 : 16};
    AttendArguments arguments{
        .queries = step.value(attend.queries),
        .target = step.value(attend.output),
        .rows = step.rows.rows,
        .runs = step.rows.runs,
        .slopes = step.weights.slopes(attend),
        .sinks = step.weights.vector(attend.sinks),
        .distance_bias = attend.distance_bias ? step.weights.vector(attend.distance_bias->table) : 0,
        .keys = step.layout.keys(attend.cache),
        .values = step.layout.values(attend.cache),
        .heads = heads,
        .cache_heads = cache.heads,
        .key_size = cache.key_size,
        .value_size = cache.value_size,
        .window = cache.window,
        .chunked = cache.chunked,
        .symmetric = cache.symmetric,
        .across = attend.cross,
        .reach = attend.distance_bias ? attend.distance_bias->reach : 0,
        .blocks = static_cast<int>(divide_rounding_up(run_queries, kernel.size)),
        .wave_size = 1,
        .scale = attend.scale,
        .soft_cap = attend.soft_cap};

    const int64_t queries = int64_t{step.rows.count} * heads;
    const int64_t workgroups = int64_t{step.rows.run_count} * cache.heads * arguments.blocks;
    const int segments = segments_seen(step, attend);
    auto wave =
        static_cast<int>(std::min<int64_t>(segments, partial_floats / (queries * (cache.value_size + 2))));
    // Mixed batches have many idle workgroups, so this counts the busy ones.
    const int64_t busy = std::max(queries / kernel.size, int64_t{step.rows.run_count} * cache.heads);
    const double run_work = static_cast<double>(run_queries) * cache.heads *
                            (cache.key_size + cache.value_size) * segments * segment_positions;
    const bool by_segment = wave >= 2 && busy < ample_attending;
    const double segment_work = step.rows.run_count * run_work / segments;
    if (by_segment)
        wave = static_cast<int>(std::clamp<double>(step.traits.work_at_once / segment_work, 1, wave));
    const Address partials =
        step.take_words(by_segment ? queries * wave * (cache.value_size + 2) : 0, partial_floats);
    const Address totals = step.take_words(2 * queries);
    FusedAttendArguments fused = take_heads(step, arguments, !by_segment || wave >= segments);
    const auto launch = [&](int64_t count) {
        if (fused.prepared_count == 0) return step.commands->launch(kernel, arguments, count);
        static_cast<AttendArguments&>(fused) = arguments;
        step.commands->launch({KernelName::fused_attend, kernel.type, kernel.size}, fused, count);
    };
    if (!by_segment) {
        // Over a long context, one launch could outlast the driver's patience.
        const auto slice = static_cast<int>(
            std::clamp<double>(step.traits.work_at_once / run_work, 1, std::max(step.rows.run_count, 1)));
        for (int first = 0; first < step.rows.run_count; first += slice) {
            const int runs = std::min(slice, step.rows.run_count - first);
            step.before_work(runs * run_work);
            arguments.runs = step.rows.runs + first * sizeof(Run);
            launch(int64_t{runs} * cache.heads * arguments.blocks);
        }
    } else {
        arguments.partials = partials;
        arguments.totals = totals;
        if (run_queries <= 8 && segments <= std::min(wave, max_merged_in_place))
            arguments.arrivals = step.tables.arrivals;
        for (int first = 0; first < segments; first += wave) {
            arguments.wave_first = first;
            arguments.wave_size = std::min(wave, segments - first);
            arguments.last_wave = first + wave >= segments;
            step.before_work(arguments.wave_size * segment_work);
            launch(workgroups * arguments.wave_size);
            if (arguments.arrivals == 0) step.commands->launch({KernelName::merge}, arguments, queries);
        }
    }
    if (is_quantized(step.layout.type()))
        launch_heads(step, heads_of(step, attend.output, cache.value_size, cache.mixed_value_size()),
                     Order::after);
}

}  // namespace taruca::gpu
