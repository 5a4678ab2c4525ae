// Holds the NEON kernels to the reference and to the scalar kernels' bits, in every operation case.
// Emulated, tests/tools/backends_test.cpp would spend minutes on repeats of the scalar kernels and on
// threads.
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "os/thread_pool.h"
#include "tools/cases/operation_cases.h"

namespace taruca {
namespace {

// What is wrong, or nothing.
std::string find_fault(const OperationCase& check, const Backend& neon, const Backend& scalar) {
    constexpr int all_rows = 600;
    const Plan plan = check.build();
    const auto exact = run_case(check, plan, scalar, all_rows, true);
    const auto expected = run_case(check, plan, *make_reference_backend(), all_rows, true);
    for (const int chunk : {all_rows, 1, 2, 7}) {
        const auto actual = run_case(check, plan, neon, chunk, chunk % 2 == 0);
        const double error = relative_error(actual, expected, plan.width(plan.result()));
        if (error > operation_tolerance) return fmt::format("error {} in chunks of {}", error, chunk);
        if (!std::ranges::equal(std::as_bytes(std::span(actual)), std::as_bytes(std::span(exact)))) {
            return fmt::format("differs from the scalar kernels in chunks of {}", chunk);
        }
    }
    return "";
}

// `expected` is the instruction set that this processor should get. An empty `operation` stands for all.
bool neon_passes(std::string_view expected, std::string_view operation) {
    const auto chosen = make_cpu_backend(1);
    if (chosen->description().find(expected) == std::string::npos) {
        fmt::print("The back end is {}, but {} was expected.\n", chosen->description(), expected);
        return false;
    }
    const auto scalar = make_cpu_backend(1, cpu::usable_instruction_sets("scalar").back());
    auto cases = operation_cases();
    std::erase_if(cases, [&](const OperationCase& check) {
        return !operation.empty() && check.operation != operation;
    });
    std::atomic<size_t> passed = 0;
    ThreadPool pool(std::max(1, static_cast<int>(std::thread::hardware_concurrency())));
    pool.for_each(std::ssize(cases), [&](int64_t index, int) {
        const OperationCase& check = cases[index];
        const std::string fault = find_fault(check, *chosen, *scalar);
        if (fault.empty()) {
            ++passed;
        } else {
            fmt::print("{}, {}: {}\n", check.operation, type_info(check.type).name, fault);
        }
    });
    fmt::print("{}: {} of {} cases passed\n", chosen->description(), passed.load(), cases.size());
    return passed > 0 && passed == cases.size();
}

}  // namespace
}  // namespace taruca

int main(int count, char** arguments) {
    return count > 1 && taruca::neon_passes(arguments[1], count > 2 ? arguments[2] : "") ? 0 : 1;
}
