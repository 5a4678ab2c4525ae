#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "cli/commands.h"
#include "llm/options.h"
#include "runtime/placement.h"
#include "tools/cases/draw_cases.h"
#include "tools/cases/gpu_cases.h"
#include "tools/cases/support_table.h"

namespace taruca {
namespace {

constexpr int check_chunk = 19;  // rows of a sequence in one step

void list_operations(const std::vector<OperationCase>& cases) {
    std::vector<std::pair<std::string, std::string>> rows;
    for (const OperationCase& check : cases) {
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
    const auto report = [&](std::string_view operation, TensorType type, double error, double allowed,
                            bool same_bits = true) {
        if (!same_bits) log_warning("the bits of '{}' depend on the batch", operation);
        const bool passed = error <= allowed && same_bits;
        fmt::print("{:<29}{:<9}{:<10.1e}{:<9.0e}{}\n", operation, type_info(type).name, error, allowed,
                   passed ? "ok" : "FAILED");
        std::fflush(stdout);  // a driver may hang in the next case
        ++checked;
        failed += passed ? 0 : 1;
    };
    for (const OperationCase& check : cases) {
        const Plan plan = check.build();
        if (!can_run_case(plan, backend)) {
            log_info("'{}' is left to the CPU", check.operation);
            continue;
        }
        const Standard standard = standard_for(plan, check.type, backend);
        OperationCase exact = check;
        exact.type = standard.type;
        const double error =
            relative_error(run_case(check, plan, backend, check_chunk, true),
                           run_case(exact, plan, *reference, check_chunk, true), plan.width(plan.result()));
        const StepsVerdict steps = backend.device_memory() ? check_in_steps(check, plan, backend, *reference)
                                                           : StepsVerdict{0, true};
        report(check.operation, check.type, std::max(error, steps.error), standard.tolerance,
               steps.same_bits);
    }
    if (const std::optional<double> wrong = share_of_wrong_draws(backend)) {
        report("draw", TensorType::f32, *wrong, 0);
    }
    if (failed > 0) fail("{} of {} cases disagree with the reference; please report this", failed, checked);
    log_info("all {} cases agree with the reference", checked);
}

}  // namespace

void ops_command(CommandLine& line) {
    LlmOptions options;
    add_options(line, options, {OptionGroup::device});
    bool check = false;
    line.add("--check", check, "Compare each with the reference back end");
    std::string only;
    bool table = false;
    line.add("--only", only, "Take only the cases whose name or type holds this text");
    line.add("--table", table, "Print what each back end can run, as Markdown; this needs no GPU");
    line.parse();
    if (table) {
        fmt::print("{}", support_table());
        return;
    }
    options.model.checking_gpu = true;
    const auto backend = make_device(options.model);
    std::vector<OperationCase> cases = operation_cases();
    if (backend->device_memory()) std::ranges::move(gpu_cases(), std::back_inserter(cases));
    std::erase_if(cases, [&](const OperationCase& one) {
        return fmt::format("{} {}", one.operation, type_info(one.type).name).find(only) == std::string::npos;
    });
    if (cases.empty()) fail_usage("--only is '{}', but no case has that name or type", only);

    log_info("{}", backend->description());
    check ? check_operations(*backend, cases) : list_operations(cases);
}

}  // namespace taruca
