#include "tools/cases/support_table.h"

#include <fmt/ranges.h>

#include <map>
#include <set>

#include "backends/cpu/cpu_backend.h"
#include "backends/gpu/support.h"
#include "backends/reference/reference_backend.h"
#include "tools/cases/operation_cases.h"

namespace taruca {
namespace {

struct Column {
    std::string_view name;
    std::function<bool(const Plan&, const Operation&)> can_run;
};

Column column_of(std::string_view name, const std::shared_ptr<Backend>& backend) {
    return {name, [backend](const auto&... question) { return backend->can_run(question...); }};
}

std::vector<Column> columns() {
    return {column_of("Reference", make_reference_backend()),
            column_of("CPU", make_cpu_backend(1)),
            {"CUDA", gpu::has_kernels_for},
            {"Vulkan", gpu::has_kernels_for}};
}

struct TableRow {
    std::string_view operation;
    std::string formats;                        // what they are of, if it has any
    std::vector<std::set<TensorType>> refused;  // by column
    std::vector<std::set<TensorType>> taken;
    std::set<TensorType> tried;
};

std::string names_of(const std::set<TensorType>& types) {
    std::vector<std::string_view> names;
    for (const TypeInfo& info : tensor_types) {
        if (types.contains(info.type)) names.push_back(info.name);
    }
    return fmt::format("{}", fmt::join(names, ", "));
}

std::string verdict(const std::set<TensorType>& taken, const std::set<TensorType>& refused) {
    if (refused.empty()) return "Yes";
    if (taken.empty()) return "No";
    std::set<TensorType> never = refused;
    std::erase_if(never, [&](TensorType type) { return taken.contains(type); });
    if (never.empty()) return "Not every option";
    return (never.size() > 4 ? fmt::format("{} of them", taken.size()) : "Not " + names_of(never)) +
           (never.size() < refused.size() ? "; not every option" : "");
}

std::string formats_of(const TableRow& row) {
    if (row.formats.empty()) return "f32";
    if (row.tried.size() < tensor_types.size()) return row.formats + names_of(row.tried);
    return row.formats + fmt::format("all {}", row.tried.size());
}

}  // namespace

std::string support_table() {
    const std::vector<Column> backends = columns();
    std::map<size_t, TableRow> rows;  // in Operation's order
    for (const OperationCase& check : operation_cases()) {
        const Plan plan = check.build();
        const TensorType cache_type = plan.caches.empty() ? TensorType::f16 : check.type;
        for (const Operation& operation : plan.operations) {
            TableRow& row = rows[operation.index()];
            row.operation = name_of(operation);
            row.refused.resize(backends.size());
            row.taken.resize(backends.size());
            TensorType type = TensorType::f32;
            if (const std::vector<MatrixId> matrices = matrices_of(operation); !matrices.empty()) {
                row.formats = "Weights: ";
                type = plan.matrices[matrices.front()].type;
            } else if (!caches_of(operation).empty()) {
                row.formats = "Cache: ";
                type = cache_type;
            }
            row.tried.insert(type);
            for (size_t column = 0; column < backends.size(); ++column) {
                (backends[column].can_run(plan, operation) ? row.taken : row.refused)[column].insert(type);
            }
        }
    }

    std::string table = "| Operation | Formats checked |";
    for (const Column& column : backends) table += fmt::format(" {} |", column.name);
    table += "\n|---|---|";
    for (size_t column = 0; column < backends.size(); ++column) table += "---|";
    for (const auto& [index, row] : rows) {
        table += fmt::format("\n| `{}` | {} |", row.operation, formats_of(row));
        for (size_t column = 0; column < backends.size(); ++column)
            table += fmt::format(" {} |", verdict(row.taken[column], row.refused[column]));
    }
    return table + "\n";
}

}  // namespace taruca
