#include "plan/work.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace taruca {
namespace {

Work attention_work(const Plan& plan, const Operation& operation, const Cache& cache, TensorType cache_type,
                    std::span<const Row> rows) {
    int width = 0;  // of queries and outputs
    for (const ValueId value : values_of(operation)) width += plan.width(value);
    if (const auto* select = std::get_if<Select>(&operation)) width = plan.width(select->queries);
    double pairs = 0;      // of a row and a position that it sees
    double positions = 0;  // that any row sees
    int sequence = -1;
    int counted = 0;  // the sequence's positions below this are among them
    for (const Row& row : rows) {
        if (row.sequence != sequence) counted = 0;
        sequence = row.sequence;
        const int first = cache.first_visible(row.index);
        pairs += row.last_visible + 1 - first;
        positions += row.last_visible + 1 - std::max(first, counted);
        counted = row.last_visible + 1;
    }
    const int64_t position_bytes = byte_count(cache_type, cache.numbers());
    return {positions * position_bytes / cache.stride, pairs * width / cache.stride};
}

// Each row reads its own entries.
Work gathering_work(const Plan& plan, const Attend& attend, TensorType cache_type,
                    std::span<const Row> rows) {
    double pairs = 0;
    for (const Row& row : rows) pairs += plan.kept(attend, row).count();
    return {pairs * byte_count(cache_type, plan.caches[attend.cache].numbers()),
            pairs * (plan.width(attend.queries) + plan.width(attend.output))};
}

// Each cell is read once for a sequence, and takes about three multiply-adds for a row.
Work recurrence_work(const RecurrentState& state, std::span<const Row> rows) {
    const auto cells = static_cast<double>(state.floats());
    Work work{0, 3 * cells * std::ssize(rows)};
    for (const Row& row : rows) work.bytes += row.saved_state == no_page ? 0 : cells * sizeof(float);
    return work;
}

Work matrix_work(const Plan& plan, const Operation& operation, double rows) {
    Work whole;  // of one row through every weight
    for (const MatrixId id : matrices_of(operation)) {
        const Tensor& matrix = plan.matrices[id];
        whole.bytes += matrix.bytes();
        whole.multiply_adds += matrix.value_count();
    }
    if (const auto* embed = std::get_if<Embed>(&operation)) {
        return {embed->table ? rows * plan.matrices[*embed->table].row_bytes() : 0, 0};
    }
    if (const auto* embed = std::get_if<EmbedNgrams>(&operation))
        return {rows * std::ssize(embed->heads) * plan.matrices[embed->table].row_bytes(), 0};
    double share = 1;  // of the weights, that a row uses
    if (const auto* experts = std::get_if<Experts>(&operation)) {
        share = static_cast<double>(plan.width(experts->choices)) /
                plan.matrices[experts->gate.matrix].shape.back();
    }
    return {whole.bytes * (1 - std::pow(1 - share, rows)), whole.multiply_adds * share * rows};
}

// "blk.7.ffn_up.weight" has the role "ffn_up".
std::string_view role_of(std::string_view name) {
    if (name.ends_with(".weight")) name = name.substr(0, name.rfind('.'));
    return name.substr(name.rfind('.') + 1);
}

}  // namespace

void count_work(const Plan& plan, TensorType cache_type, std::span<const Row> rows, std::span<Work> totals) {
    std::vector<Row> kept(rows.begin(), rows.end());
    for (size_t index = 0; index < static_cast<size_t>(plan.passes.front().end); ++index) {
        const Operation& operation = plan.operations[index];
        if (std::holds_alternative<KeepOutputRows>(operation))
            std::erase_if(kept, [](const Row& row) { return !row.wants_logits; });
        // These read little or nothing of their caches.
        if (std::holds_alternative<PrepareAttention>(operation) ||
            std::holds_alternative<Compress>(operation))
            continue;
        if (const auto* attend = std::get_if<Attend>(&operation);
            attend != nullptr && plan.caches[attend->cache].gathered) {
            totals[index] += gathering_work(plan, *attend, cache_type, kept);
            continue;
        }
        totals[index] += matrix_work(plan, operation, static_cast<double>(kept.size()));
        for (const CacheId cache : caches_of(operation))
            totals[index] += attention_work(plan, operation, plan.caches[cache], cache_type, kept);
        for (const StateId state : states_of(operation))
            totals[index] += recurrence_work(plan.states[state], kept);
    }
}

std::string describe_matrices(const Plan& plan, const Operation& operation) {
    std::string text;
    for (const MatrixId id : matrices_of(operation)) {
        const Tensor& matrix = plan.matrices[id];
        text += fmt::format("{}{} {}", text.empty() ? "" : ", ", role_of(matrix.name),
                            type_info(matrix.type).name);
    }
    return text;
}

}  // namespace taruca
