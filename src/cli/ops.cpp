#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/model_options.h"
#include "runtime/placement.h"
#include "tools/cases/operation_cases.h"

namespace taruca {
namespace {

constexpr int check_chunk = 19;  // rows of a sequence in one step

void list_operations(const Backend& backend, const std::vector<OperationCase>& cases) {
    std::vector<std::pair<std::string, std::string>> rows;
    for (const OperationCase& check : cases) {
        if (!backend.supports(check.type)) continue;
        auto row = std::ranges::find(rows, check.operation, [](const auto& known) { return known.first; });
        if (row == rows.end()) row = rows.emplace(row, check.operation, "");
        row->second += fmt::format(" {}", type_info(check.type).name);
    }
    for (const auto& [operation, types] : rows) fmt::print("{:<28}{}\n", operation, types);
}

void check_operations(const Backend& backend, const std::vector<OperationCase>& cases) {
    const auto reference = make_backend({.device = Device::reference});
    int checked = 0;
    int failed = 0;
    fmt::print("{:<29}{:<9}{:<10}{}\n", "operation", "type", "error", "allowed");
    for (const OperationCase& check : cases) {
        if (!backend.supports(check.type)) continue;
        const Plan plan = check.build();
        const double error =
            relative_error(run_case(check, plan, backend, check_chunk, true),
                           run_case(check, plan, *reference, check_chunk, true), plan.width(plan.result()));
        const bool passed = error <= operation_tolerance;
        fmt::print("{:<29}{:<9}{:<10.1e}{:<9.0e}{}\n", check.operation, type_info(check.type).name, error,
                   operation_tolerance, passed ? "ok" : "FAILED");
        ++checked;
        failed += passed ? 0 : 1;
    }
    if (failed > 0) fail("{} of {} cases disagree with the reference; please report this", failed, checked);
    log_info("all {} cases agree with the reference", checked);
}

}  // namespace

void ops_command(CommandLine& line) {
    DeviceFlags flags(line);
    bool check = false;
    line.add("--check", check, "Compare each with the reference back end");
    line.parse();

    const auto backend = make_device(flags.options());
    log_info("{}", backend->description());
    (check ? check_operations : list_operations)(*backend, operation_cases());
}

}  // namespace taruca
