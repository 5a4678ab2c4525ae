#include "plan/plan.h"

#include <cassert>

#include "base/error.h"

namespace taruca {
namespace {

// The first and last operations that touch a value.
struct Lifetime {
    int first = -1;
    int last = -1;
};

Table<ValueId, Lifetime> find_lifetimes(const Plan& plan, const Pass& pass) {
    Table<ValueId, Lifetime> lifetimes;
    lifetimes.resize(plan.values.size());
    for (int index = pass.begin; index < pass.end; ++index) {
        for (const ValueId value : values_of(plan.operations[index])) {
            if (lifetimes[value].first < 0) lifetimes[value].first = index;
            lifetimes[value].last = index;
        }
    }
    lifetimes[pass.result].last = pass.end;
    if (pass.hidden && !pass.hidden->all_rows) lifetimes[pass.hidden->value].last = pass.end;
    return lifetimes;
}

bool writes_pages(const Operation& operation) {
    const auto is_written = [&](CacheId cache) { return writes_cache(operation, cache); };
    return !states_of(operation).empty() || std::ranges::any_of(caches_of(operation), is_written);
}

// Returns its index.
int place_keep_output_rows(Plan& plan, Pass& pass) {
    for (int index = pass.begin; index < pass.end; ++index) {
        if (std::holds_alternative<KeepOutputRows>(plan.operations[index])) return index;
    }
    int index = pass.end;
    while (index > pass.begin && !writes_pages(plan.operations[index - 1])) --index;
    if (pass.hidden && pass.hidden->all_rows)
        index = std::max(index, find_lifetimes(plan, pass)[pass.hidden->value].last + 1);
    plan.operations.insert(plan.operations.begin() + index, KeepOutputRows{});
    ++pass.end;
    return index;
}

void list_kept_values(Plan& plan, const Pass& pass, int keep_index) {
    std::vector<ValueId> kept;
    for (int value = 0; const Lifetime& lifetime : find_lifetimes(plan, pass)) {
        if (lifetime.first < keep_index && lifetime.last > keep_index) kept.push_back(ValueId{value});
        ++value;
    }
    std::get<KeepOutputRows>(plan.operations[keep_index]).values = std::move(kept);
}

void assign_buffers(Plan& plan, const Pass& pass, int keep_index) {
    auto lifetimes = find_lifetimes(plan, pass);
    if (pass.hidden) lifetimes[pass.hidden->value].last = pass.end;
    std::vector<int> busy_until(plan.buffers.size(), -1);
    for (int index = pass.begin; index < pass.end; ++index) {
        for (const ValueId id : values_of(plan.operations[index])) {
            Value& value = plan.values[id];
            if (value.buffer >= 0) continue;
            const auto suits = [&](int buffer) {
                return busy_until[buffer] < index && plan.buffers[buffer].width == value.width &&
                       (index > keep_index || !plan.buffers[buffer].output_rows_only);
            };
            value.buffer = 0;
            while (value.buffer < std::ssize(plan.buffers) && !suits(value.buffer)) ++value.buffer;
            if (value.buffer == std::ssize(plan.buffers)) {
                plan.buffers.push_back({value.width, index > keep_index});
                busy_until.emplace_back();
            }
            busy_until[value.buffer] = lifetimes[id].last;
        }
    }
}

// A part of a finished plan keeps the whole's numbers.
void assign_page_kinds(Plan& plan) {
    for (Cache& cache : plan.caches) {
        assert(cache.stride == 1 || cache.window == 0);
        if (cache.window != 0) cache.kind = PageKind::windowed;
        if (cache.stride == 1 || cache.kind != PageKind::full) continue;
        const ByKind<int> taken = plan.paging().positions;
        const auto kinds = std::span(page_kinds).subspan(first_strided_kind);
        const auto kind = std::ranges::find_if(kinds, [&](PageKind one) {
            return taken[one] == 0 || taken[one] == cache.stride * page_positions;
        });
        if (kind == kinds.end())
            fail(ErrorKind::unsupported, "the model's caches have more than {} strides", kinds.size());
        cache.kind = *kind;
    }
}

}  // namespace

void require_whole_blocks(const Cache& cache, TensorType type) {
    const TypeInfo& info = type_info(cache.stored_as(type));
    for (const int size : {cache.key_size, cache.value_size}) {
        if (size % info.block_values == 0) continue;
        fail("a {} cache needs a head size that is a multiple of {}, but the model's is {}; use --kv f16",
             info.name, info.block_values, size);
    }
}

Cache pending_cache(const Cache& cache, int key_width, bool gated) {
    const int size = key_width * (gated ? 2 : 1) + 3;
    return {.heads = 1,
            .key_size = size,
            .value_size = size,
            .window = cache.stride * (key_width / cache.key_size),
            .latent = true,
            .gathered = true,
            .exact = true};
}

Combine::Columns Plan::columns(const Combine& combine) const {
    return combine.columns.value_or(Combine::Columns{0, 0, width(combine.input.value)});
}

IndexRange Plan::visible(const Attend& attend, const Row& row, int source_length) const {
    return attend.cross ? IndexRange{0, source_length - 1} : visible(attend.cache, row, source_length);
}

IndexRange Plan::visible(CacheId id, const Row& row, int source_length) const {
    const Cache& cache = caches[id];
    if (cache.stride > 1) return {0, (row.last_visible + 1) / cache.stride - 1};
    return {std::max(cache.first_visible(row.index), row.index < source_length ? 0 : source_length),
            cache.symmetric ? std::min(row.last_visible, row.index + std::max(cache.window - 1, 0))
                            : row.last_visible};
}

Kept Plan::kept(const Attend& attend, const Row& row) const {
    constexpr IndexRange none{0, -1};
    const IndexRange all = visible(attend.cache, row);
    const IndexRange nearby = attend.nearby ? visible(*attend.nearby, row) : none;
    if (!attend.selection) return {0, all, nearby};
    const auto [choices, run, tail] = *attend.selection;
    const int runs = all.size() / run;
    return {std::min(runs, width(choices)) * run, tail ? IndexRange{runs * run, all.last} : none, nearby};
}

int Plan::key_head(const Scan& scan, int head) const {
    const RecurrentState& state = states[scan.state];
    const int key_heads = width(scan.keys) / state.rows;
    return scan.tiled_heads ? head % key_heads : head / (state.heads / key_heads);
}

Paging Plan::paging() const {
    Paging paging;
    for (const Cache& cache : caches) {
        paging.window = std::max(paging.window, cache.window);
        if (cache.kind != PageKind::full) paging.positions[cache.kind] = cache.stride * page_positions;
    }
    return paging;
}

std::optional<int> Plan::encoder_pass() const {
    const auto pass = std::ranges::find(passes, true, &Pass::encoder);
    return pass == passes.end() ? std::nullopt : std::optional<int>(pass - passes.begin());
}

void Plan::finish(ValueId final_value, std::optional<Hidden> hidden) {
    Pass pass{passes.empty() ? 0 : passes.back().end, static_cast<int>(operations.size()), final_value,
              hidden};
    const int keep_index = place_keep_output_rows(*this, pass);
    list_kept_values(*this, pass, keep_index);
    assign_buffers(*this, pass, keep_index);
    assign_page_kinds(*this);
    passes.push_back(pass);
}

}  // namespace taruca
