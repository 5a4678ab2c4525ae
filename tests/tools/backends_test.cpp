// The one suite that compares every instruction set with the reference.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/cpu_backend.h"
#include "backends/page_end_check.h"
#include "backends/reference/reference_backend.h"
#include "support/support.h"
#include "tensor/quantize.h"
#include "tools/cases/operation_cases.h"
#include "tools/cases/random_tensors.h"

namespace taruca {
namespace {

bool same_bits(const std::vector<float>& left, const std::vector<float>& right) {
    return left.size() == right.size() &&
           std::memcmp(left.data(), right.data(), left.size() * sizeof(float)) == 0;
}

bool stands_for_other_formats(TensorType type) {
    using enum TensorType;
    return !is_quantized(type) || type == q8_0 || type == q4_0 || type == q4_k;
}

// "embed" and "project" run all of a format's own kernels. Its other cases add only code that formats share.
std::vector<cpu::InstructionSet> instruction_sets_for(const OperationCase& check) {
    std::vector<cpu::InstructionSet> sets = cpu::usable_instruction_sets();
    if (!stands_for_other_formats(check.type) && check.operation != "embed" && check.operation != "project")
        return {sets.back()};
    return sets;
}

class Operations : public ::testing::TestWithParam<OperationCase> {};

TEST_P(Operations, AgreeWithTheReferenceAndKeepTheirBits) {
    const OperationCase& check = GetParam();
    const Plan plan = check.build();
    const Standard standard = standard_for(plan, check.type, *make_cpu_backend(1));
    OperationCase exact = check;
    exact.type = standard.type;
    const auto expected = run_case(exact, plan, *make_reference_backend(), 600, true);
    std::vector<float> first;
    for (const cpu::InstructionSet& set : instruction_sets_for(check)) {
        SCOPED_TRACE(set.name);
        const auto run = [&](int threads, int chunk, bool together) {
            return run_case(check, plan, *make_cpu_backend(threads, set), chunk, together);
        };
        const auto actual = run(1, 600, true);
        EXPECT_LE(relative_error(actual, expected, plan.width(plan.result())), standard.tolerance);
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

// With some types, the cases' own rows are too few to fill one.
TEST(Matmuls, KeepTheirBitsThroughAPanel) {
    for (OperationCase check : operation_cases()) {
        if (check.operation != "project") continue;
        check.sequence_lengths = {50};
        const Plan plan = check.build();
        const auto backend = make_cpu_backend(1);
        EXPECT_TRUE(
            same_bits(run_case(check, plan, *backend, 1, true), run_case(check, plan, *backend, 50, true)))
            << type_info(check.type).name;
    }
}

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

// Five threads on three nodes, which get unequal numbers of threads and of tiles.
TEST(Tasks, SharedAmongNumaNodesKeepTheirBits) {
    const std::vector<NumaNode> nodes(3, {0, allowed_cpus()});
    const auto shared = make_cpu_backend(5, cpu::usable_instruction_sets().back(), nodes);
    for (const OperationCase& check : operation_cases()) {
        if (check.type != TensorType::q4_k && check.type != TensorType::bf16) continue;
        const Plan plan = check.build();
        const auto alone = run_case(check, plan, *make_cpu_backend(1), 600, true);
        for (const int chunk : {1, 600})
            EXPECT_TRUE(same_bits(alone, run_case(check, plan, *shared, chunk, true))) << check.operation;
    }
}

// The CPU, with the least room for experts that will do.
class ShortOfMemory final : public Backend {
public:
    std::string description() const override { return cpu_->description(); }
    BackendFacts facts() const override { return cpu_->facts(); }
    Footprint footprint(const Plan& plan, const Capacity& capacity) const override {
        return cpu_->footprint(plan, capacity);
    }
    std::unique_ptr<Executor> load(const Plan& plan, const Capacity& capacity) const override {
        Capacity tight = capacity;
        tight.expert_cache = footprint(plan, capacity).min_expert_cache;
        return cpu_->load(plan, tight);
    }

private:
    std::unique_ptr<Backend> cpu_ = make_cpu_backend(2);
};

TEST(Experts, KeepTheirBitsWhenTheyComeFromACache) {
    int checked = 0;
    for (const OperationCase& check : operation_cases()) {
        if (!check.operation.starts_with("experts")) continue;
        if (check.operation == "experts, down" && !stands_for_other_formats(check.type)) continue;
        const Plan plan = check.build();
        ASSERT_GT(ShortOfMemory().footprint(plan, {}).experts, 0U);
        const auto held = run_case(check, plan, *make_cpu_backend(1), 600, true);
        for (const int chunk : {1, 600}) {
            EXPECT_TRUE(same_bits(held, run_case(check, plan, ShortOfMemory(), chunk, true)))
                << check.operation << " of " << type_info(check.type).name;
        }
        ++checked;
    }
    EXPECT_GT(checked, 0);
}

std::vector<float> run_once(const Plan& plan, const Backend& backend, const Batch& batch,
                            Capacity capacity = {}) {
    const auto executor = backend.load(plan, capacity);
    const auto result = executor->run(batch);
    return {result.begin(), result.end()};
}

TEST(Matmuls, RoundInputsToTheNearestLevel) {
    for (const TensorType type : {TensorType::q4_0, TensorType::q4_k}) {
        const auto run = [type](float blur, const Backend& backend) {
            RandomTensors random;
            Plan plan;
            const ValueId input = plan.add_value(512);
            const ValueId output = plan.add_value(40);
            const Tensor table = random.exact_inputs(512, 9, type_info(type).block_values, blur);
            plan.operations.emplace_back(Embed{plan.matrices.add(table), input});
            plan.operations.emplace_back(
                Project{{input}, {{{plan.matrices.add(random.weights(type, {512, 40}))}, output}}});
            plan.finish(output);
            return run_once(plan, backend, {{text_row(5, 0, 0, true), text_row(8, 0, 1, true)}, {{}}});
        };
        EXPECT_LE(relative_error(run(0.45F, *make_cpu_backend(1)), run(0, *make_reference_backend()), 40),
                  operation_tolerance);
    }
}

double rms_error(std::span<const float> actual, std::span<const float> expected) {
    double errors = 0;
    double squares = 0;
    for (size_t index = 0; index < expected.size(); ++index) {
        errors += std::pow(double{actual[index]} - expected[index], 2);
        squares += std::pow(expected[index], 2);
    }
    return std::sqrt(errors / squares);
}

// Rows of inputs times a 16-bit matrix, as the CPU and as the reference work them out.
double matmul_error(const Tensor& inputs, const Tensor& weights) {
    Plan plan;
    const ValueId input = plan.add_value(inputs.row_length());
    const ValueId output = plan.add_value(weights.row_count());
    plan.operations.emplace_back(Embed{plan.matrices.add(inputs), input});
    plan.operations.emplace_back(Project{{input}, {{{plan.matrices.add(weights)}, output}}});
    plan.finish(output);
    Batch batch{.sequences = {{}}};
    for (int row = 0; row < inputs.row_count(); ++row) batch.rows.push_back(text_row(row, 0, row, true));
    return rms_error(run_once(plan, *make_cpu_backend(1), batch),
                     run_once(plan, *make_reference_backend(), batch));
}

// Rounding the inputs to bf16, as a bf16 run does, would cost 1.7e-3.
TEST(Matmuls, OfHalvesLoseLessThanAnEighthOfWhatBf16Would) {
    RandomTensors random;
    for (const TensorType type : {TensorType::f16, TensorType::bf16}) {
        for (const float size : {1e-20F, 1.0F, 1e20F}) {
            EXPECT_LT(matmul_error(random.normal({1000, 9}, 0, size),
                                   converted(random.normal({1000, 70}, 0, 0.02F), type)),
                      1.7e-3 / 8);
        }
    }
}

// Equal values are the worst case for a sum, and these sizes go once round a power of two.
TEST(Matmuls, OfHalvesNeverOverflow) {
    for (const int width : {1, 2, 3, 100, 256}) {
        std::vector<float> values;
        for (int row = 0; row < 64; ++row)
            values.insert(values.end(), width, (row % 2 - 0.5F) * (1 + row / 64.0F));
        const Tensor rows = tensor_from_floats("", {width, 64}, values);
        EXPECT_LT(matmul_error(rows, converted(rows, TensorType::f16)), operation_tolerance) << width;
    }
}

// Row r has E4M3's first r + 1 sizes, with either sign, so every code meets many scales. One row has a NaN.
Tensor every_fp8_value(int width) {
    constexpr int sizes = 127;
    std::vector<float> values;
    for (int row = 0; row < sizes; ++row) {
        for (int column = 0; column < width; ++column) {
            // The first chunk has one large value, which takes the highest levels.
            const int code = column < 256 && column != row ? column % (row / 4 + 1) : column % (row + 1);
            const auto size = code < 8 ? std::ldexp(code, -9) : std::ldexp(8 + code % 8, code / 8 - 10);
            values.push_back(static_cast<float>((column + row) % 3 == 0 ? -size : size));
        }
    }
    values[5 * width] = NAN;
    Tensor halves = converted(tensor_from_floats("", {width, sizes}, values), TensorType::f16);
    halves.from_fp8 = true;
    return halves;
}

TEST(Matmuls, OfFp8HaveTheBitsOfHalves) {
    constexpr int width = 2 * 256 + 37;
    const Tensor fp8 = every_fp8_value(width);
    Tensor halves = fp8;
    halves.from_fp8 = false;
    // The matrix is an embedding too, and those rows are its inputs.
    const auto run = [](const Tensor& matrix, int rows, int threads, const cpu::InstructionSet& set) {
        Plan plan;
        const MatrixId id = plan.matrices.add(matrix);
        const ValueId input = plan.add_value(width);
        const ValueId output = plan.add_value(matrix.row_count());
        plan.operations.emplace_back(Embed{id, input});
        plan.operations.emplace_back(Project{{input}, {{{id}, output}}});
        plan.finish(output);
        Batch batch{.sequences = {{}}};
        for (int row = 0; row < rows; ++row) batch.rows.push_back(text_row(126 - 2 * row, 0, row, true));
        std::vector<float> result = run_once(plan, *make_cpu_backend(threads, set), batch);
        const auto is_nan = [](float value) { return std::isnan(value); };
        EXPECT_EQ(std::ranges::count_if(result, is_nan), rows);
        std::ranges::replace_if(result, is_nan, 0.0F);
        return result;
    };
    for (const cpu::InstructionSet& set : cpu::usable_instruction_sets()) {
        for (const auto& [rows, threads] : {std::pair(1, 1), {1, 16}, {7, 2}, {60, 1}}) {
            EXPECT_TRUE(same_bits(run(fp8, rows, threads, set), run(halves, rows, threads, set)))
                << set.name << ", " << rows << " rows";
        }
    }
}

// Token 0's keys and values are NaN.
Plan attention_plan(int group, int window) {
    RandomTensors random;
    Plan plan;
    const auto embed = [&](int width) {
        std::vector<float> values = read_floats(random.normal({width, 50}, 0, 1));
        std::fill_n(values.begin(), width, NAN);
        const ValueId output = plan.add_value(width);
        plan.operations.emplace_back(
            Embed{plan.matrices.add(tensor_from_floats("", {width, 50}, values)), output});
        return output;
    };
    const PrepareAttention prepare{.queries = embed(32 * group),
                                   .keys = embed(32),
                                   .values = embed(32),
                                   .cache = plan.caches.add({1, 32, 32, window})};
    const ValueId output = plan.add_value(32 * group);
    plan.operations.emplace_back(prepare);
    plan.operations.emplace_back(Attend{prepare.queries, prepare.cache, 0.3F, output});
    plan.finish(output);
    return plan;
}

TEST(Attention, IgnoresWhatAReusedPageHeldAndTakesSparseRowsThatSeeAhead) {
    std::vector<Page> pages(20);
    std::iota(pages.begin(), pages.end(), 0);
    Batch poison{.sequences = {{{pages, pages}}}};
    Batch batch = poison;
    for (int index = 0; index < 640; ++index) poison.rows.push_back(text_row(0, 0, index, false));
    for (int index = 0; index < 601; ++index) {
        batch.rows.push_back(text_row(1 + index * index % 49, 0, index, index % 50 == 0));
        batch.rows.back().last_visible = std::min(index + 70, 600);
    }
    for (const TensorType type : {TensorType::f32, TensorType::f16, TensorType::q8_0, TensorType::q4_0}) {
        for (const int window : {0, 9}) {
            const Plan plan = attention_plan(2, window);
            const Capacity capacity{640, 64, {20, 20}, type};
            const Standard standard = standard_for(plan, type, *make_cpu_backend(1));
            const auto expected =
                run_once(plan, *make_reference_backend(), batch, {640, 64, {20, 20}, standard.type});
            const auto executor = make_cpu_backend(2)->load(plan, capacity);
            executor->run(poison);
            EXPECT_LE(relative_error(executor->run(batch), expected, 64), standard.tolerance)
                << type_info(type).name;
        }
    }
}

TEST(Attention, LosesNoMoreInItsSixteenBitCacheThanF16Would) {
    const auto cases = operation_cases();
    for (const char* name : {"attend, wide heads", "attend, biased by row"}) {
        OperationCase check = *std::ranges::find(cases, name, &OperationCase::operation);
        const Plan plan = check.build();
        const auto halves = run_case(check, plan, *make_reference_backend(), 600, true);
        const auto actual = run_case(check, plan, *make_cpu_backend(1), 600, true);
        check.type = TensorType::f32;
        const auto exact = run_case(check, plan, *make_reference_backend(), 600, true);
        EXPECT_LT(rms_error(actual, exact), 1.01 * rms_error(halves, exact)) << name;
    }
}

// As in DeepSeek's models, the part of a key that is no value is far larger than the rest.
TEST(Attention, KeepsTheValuesOfALatentCacheBesideOutliers) {
    RandomTensors random;
    Plan plan;
    const auto embed = [&](float last_scale) {
        std::vector<float> values = read_floats(random.normal({48, 50}, 0, 1));
        for (int row = 0; row < 50; ++row) values[48 * row + 47] *= last_scale;
        const ValueId output = plan.add_value(48);
        plan.operations.emplace_back(
            Embed{plan.matrices.add(tensor_from_floats("", {48, 50}, values)), output});
        return output;
    };
    const PrepareAttention prepare{
        .queries = embed(0), .keys = embed(1000), .cache = plan.caches.add({1, 48, 32, 0, false, true})};
    const ValueId output = plan.add_value(32);
    plan.operations.emplace_back(prepare);
    plan.operations.emplace_back(Attend{prepare.queries, prepare.cache, 0.2F, output});
    plan.finish(output);
    const OperationCase halves{.type = TensorType::f16, .sequence_lengths = {7}};
    const OperationCase floats{.type = TensorType::f32, .sequence_lengths = {7}};
    EXPECT_LE(relative_error(run_case(halves, plan, *make_cpu_backend(1), 7, true),
                             run_case(floats, plan, *make_reference_backend(), 7, true), 32),
              int16_tolerance);
}

// One token over and over gives equal weights and equal values, which is the worst case for their sum.
TEST(Attention, NeverOverflows) {
    const Plan plan = attention_plan(1, 0);
    std::vector<Page> pages(9);
    std::iota(pages.begin(), pages.end(), 0);
    for (Token token = 1; token < 50; token += 4) {
        Batch batch{.sequences = {{{pages}}}};
        for (int index = 0; index < 288; ++index)
            batch.rows.push_back(text_row(token, 0, index, index % 8 == 7));
        EXPECT_LE(relative_error(
                      run_once(plan, *make_cpu_backend(1), batch, {288, 64, {9}}),
                      run_once(plan, *make_reference_backend(), batch, {288, 64, {9}, TensorType::f32}), 32),
                  int16_tolerance);
    }
}

// So many queries that the partial results of only three segments fit at once.
TEST(Attention, KeepsItsBitsInWavesOfSegments) {
    const Plan plan = attention_plan(160, 0);
    std::vector<Page> pages(64);
    std::iota(pages.begin(), pages.end(), 0);
    Batch batch{.sequences = {{{pages}}}};
    for (int index = 0; index < 2000; ++index)
        batch.rows.push_back(text_row(1 + index * index % 49, 0, index, index % 64 == 15));
    const Capacity capacity{2000, 64, {64}};
    EXPECT_TRUE(same_bits(run_once(plan, *make_cpu_backend(1), batch, capacity),
                          run_once(plan, *make_cpu_backend(64), batch, capacity)));
}

// The second layer's queries turn after the rows that want no logits have been dropped.
TEST(Attention, SharedCacheLayersTakeOnlyTheOutputRows) {
    const auto cases = operation_cases();
    const Plan plan =
        std::ranges::find(cases, "prepare_attention, shared", &OperationCase::operation)->build();
    const std::vector<Page> pages{0, 1, 2};
    Batch batch{.sequences = {{{pages, pages}}}};
    for (int index = 0; index < 90; ++index) batch.rows.push_back(text_row(index, 0, index, index % 40 == 9));
    const Capacity capacity{90, 3, {3, 3}, TensorType::f32};
    EXPECT_LE(relative_error(run_once(plan, *make_cpu_backend(2), batch, capacity),
                             run_once(plan, *make_reference_backend(), batch, capacity), 32),
              operation_tolerance);
}

TEST(Pages, AreReadWithZerosPastTheirLastEntry) {
    testing::expect_clean_page_ends(*make_reference_backend());
    testing::expect_clean_page_ends(*make_cpu_backend(1));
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
