// The one suite that compares every instruction set with the reference.
#include <algorithm>
#include <cmath>

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "support/support.h"
#include "tools/operation_cases.h"

namespace taruca {
namespace {

bool same_bits(const std::vector<float>& left, const std::vector<float>& right) {
    return std::ranges::equal(std::as_bytes(std::span(left)), std::as_bytes(std::span(right)));
}

class Operations : public ::testing::TestWithParam<OperationCase> {};

TEST_P(Operations, AgreeWithTheReferenceAndKeepTheirBits) {
    const OperationCase& check = GetParam();
    const Plan plan = check.build();
    const auto expected = run_case(check, plan, *make_reference_backend(), 600, true);
    std::vector<float> first;
    for (const cpu::InstructionSet& set : cpu::usable_instruction_sets()) {
        SCOPED_TRACE(set.name);
        const auto run = [&](int threads, int chunk, bool together) {
            return run_case(check, plan, *make_cpu_backend(threads, set), chunk, together);
        };
        const auto actual = run(1, 600, true);
        EXPECT_LE(relative_error(actual, expected, plan.width(plan.result)), operation_tolerance);
        if (first.empty()) first = actual;
        EXPECT_TRUE(same_bits(actual, first)) << "differs from the scalar kernels";
        EXPECT_TRUE(same_bits(actual, run(2, 1, false))) << "one row at a time";
        EXPECT_TRUE(same_bits(actual, run(3, 2, true))) << "two rows of each sequence";
        EXPECT_TRUE(same_bits(actual, run(5, 7, false))) << "seven rows";
    }
}

INSTANTIATE_TEST_SUITE_P(All, Operations, ::testing::ValuesIn(operation_cases()), [](const auto& named) {
    std::string name = named.param.operation + "_" + std::string(type_info(named.param.type).name);
    std::ranges::replace_if(name, [](char letter) { return letter == ' ' || letter == ','; }, '_');
    return name;
});

TEST(Tasks, ManyRowsSplitIntoTasksKeepTheirBits) {
    for (OperationCase check : operation_cases()) {
        if (check.type != TensorType::q4_k && check.type != TensorType::f16) continue;
        check.sequence_lengths = {515};
        const Plan plan = check.build();
        const auto alone = run_case(check, plan, *make_cpu_backend(1), 3, true);
        for (const int threads : {1, 2, 16}) {
            EXPECT_TRUE(same_bits(alone, run_case(check, plan, *make_cpu_backend(threads), 515, true)))
                << check.operation << " on " << threads << " threads";
        }
    }
}

TEST(RelativeError, SeesOneWrongValueAndNan) {
    const std::vector<float> expected{100, 200, 1, 2};
    EXPECT_DOUBLE_EQ(relative_error(std::vector<float>{100, 200, 1.5, 2}, expected, 2), 0.25);
    EXPECT_GT(relative_error(std::vector<float>{100, NAN, 1, 2}, expected, 2), 1e300);
}

}  // namespace

void PrintTo(const OperationCase& check, std::ostream* stream) {
    *stream << check.operation;
}

}  // namespace taruca
