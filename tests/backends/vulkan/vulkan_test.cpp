// What `ops --check` does not reach: the same bits in any batch, large sizes, pages and threads.
// tests/e2e/test_vulkan.py runs this under the validation layer.
#include <algorithm>
#include <cmath>
#include <future>
#include <numeric>

#include "backends/page_end_check.h"
#include "backends/reference/reference_backend.h"
#include "backends/vulkan/drivers.h"
#include "runtime/devices.h"
#include "support/support.h"
#include "tools/cases/case_builder.h"

namespace taruca {
namespace {

using Floats = std::vector<float>;

// One for all tests, which then share their compiled kernels.
class Vulkan : public ::testing::Test {
protected:
    static void SetUpTestSuite() { backend = make_device({.device = Device::vulkan, .threads = 2}); }
    static void TearDownTestSuite() { backend.reset(); }

    static inline std::unique_ptr<Backend> backend;
};

bool same_bits(std::span<const float> left, std::span<const float> right) {
    return std::ranges::equal(std::as_bytes(left), std::as_bytes(right));
}

Floats run_once(const Plan& plan, const Backend& backend, const Batch& batch, const Capacity& capacity) {
    const auto executor = backend.load(plan, capacity);
    const auto result = executor->run(batch);
    return {result.begin(), result.end()};
}

OperationCase case_named(std::string_view name, TensorType type) {
    const auto cases = operation_cases();
    return *std::ranges::find_if(cases,
                                 [&](const auto& one) { return one.operation == name && one.type == type; });
}

std::vector<Page> count_pages(int count) {
    std::vector<Page> pages(count);
    std::iota(pages.begin(), pages.end(), 0);
    return pages;
}

// Token 0's keys and values are NaN.
Plan attention_plan(int group, int window, int value_size = 32) {
    cases::CaseBuilder builder;
    const auto embed = [&](int width) {
        Floats values = read_floats(builder.random.normal({width, 50}, 0, 1));
        std::fill_n(values.begin(), width, NAN);
        return builder.embed(tensor_from_floats("", {width, 50}, values));
    };
    const PrepareAttention prepare{.queries = embed(32 * group),
                                   .keys = embed(32),
                                   .values = embed(value_size),
                                   .cache = builder.plan.caches.add({1, 32, value_size, window})};
    const ValueId output = builder.plan.add_value(value_size * group);
    builder.append(prepare);
    builder.append(Attend{prepare.queries, prepare.cache, 0.3F, output});
    return builder.finish(output);
}

Row row_at(int index, bool wants_logits) {
    return text_row(1 + index * index % 49, 0, index, wants_logits);
}

// Each size of batch takes another kernel or tile.
TEST_F(Vulkan, MatmulsKeepTheirBitsInAnyBatch) {
    using enum TensorType;
    for (auto [name, type] : {std::pair{"gated_project, adapted", q4_k},
                              {"project", q6_k},
                              {"project", q2_k},
                              {"project_heads", f16},
                              {"experts, adapted", q8_0}}) {
        SCOPED_TRACE(name);
        OperationCase check = case_named(name, type);
        check.sequence_lengths = {check.operation.starts_with("experts") ? 250 : 100, 1, 2};
        const Plan plan = check.build();
        const Floats whole = run_case(check, plan, *backend, 600, true);
        EXPECT_LE(relative_error(whole, run_case(check, plan, *make_reference_backend(), 600, true),
                                 plan.width(plan.result())),
                  operation_tolerance);
        for (const int chunk : {1, 7, 41})
            EXPECT_TRUE(same_bits(whole, run_case(check, plan, *backend, chunk, false))) << chunk;
    }
}

TEST_F(Vulkan, AttentionAndRecurrencesKeepTheirBitsInAnyBatch) {
    using enum TensorType;
    for (auto [name, type] : {std::pair{"attend", q8_0},
                              {"attend with window", f16},
                              {"attend in chunks", f16},
                              {"attend, biased scores", f16},
                              {"scan, delta rule", f32},
                              {"convolve", f32}}) {
        SCOPED_TRACE(name);
        OperationCase check = case_named(name, type);
        if (type != f32) check.sequence_lengths = {270, 1, 20};
        const Plan plan = check.build();
        const Floats whole = run_case(check, plan, *backend, 600, true);
        EXPECT_TRUE(same_bits(whole, run_case(check, plan, *backend, 1, true)));
        EXPECT_TRUE(same_bits(whole, run_case(check, plan, *backend, 7, false)));
    }
}

TEST_F(Vulkan, AttentionIgnoresWhatAReusedPageHeldAndTakesSparseRowsThatSeeAhead) {
    const std::vector<Page> pages = count_pages(20);
    Batch poison{.sequences = {{{pages, pages}}}};
    Batch batch = poison;
    for (int index = 0; index < 640; ++index) poison.rows.push_back(text_row(0, 0, index, false));
    for (int index = 0; index < 601; ++index) {
        batch.rows.push_back(row_at(index, index % 50 < 2));
        batch.rows.back().last_visible = std::min(index + 170, 600);
    }
    for (const TensorType type : {TensorType::f16, TensorType::q8_0}) {
        for (const int window : {0, 9}) {
            const Plan plan = attention_plan(2, window);
            const Capacity capacity{640, 64, {20, 20}, type};
            const auto executor = backend->load(plan, capacity);
            executor->run(poison);
            EXPECT_LE(relative_error(executor->run(batch),
                                     run_once(plan, *make_reference_backend(), batch, capacity), 64),
                      operation_tolerance);
        }
    }
}

// So many wide queries that the partial results of only two segments fit at once. Alone, a row's all fit.
TEST_F(Vulkan, AttentionKeepsItsBitsInWavesOfSegments) {
    constexpr int group = 64;
    constexpr int value_size = 512;
    const Plan plan = attention_plan(group, 0, value_size);
    const std::vector<Page> pages = count_pages(9);
    Batch batch{.sequences = {{{pages}}}};
    for (int index = 0; index < 270; ++index) batch.rows.push_back(row_at(index, index < 42 || index == 269));
    const Capacity capacity{270, 43, {9}};
    const Floats waves = run_once(plan, *backend, batch, capacity);
    for (int index = 0; index < 42; ++index) batch.rows[index].wants_logits = false;
    EXPECT_TRUE(
        same_bits(std::span(waves).last(group * value_size), run_once(plan, *backend, batch, capacity)));
}

TEST_F(Vulkan, TakesLongRowsAndThousandsOfThem) {
    for (const auto& [rows, width] : {std::pair{20, 28672}, {1, 28672}, {3000, 256}}) {
        cases::CaseBuilder builder;
        const ValueId input = builder.embed(builder.random.exact_inputs(width, 9, 256));
        const ValueId output = builder.plan.add_value(19);
        const MatrixId matrix =
            builder.plan.matrices.add(builder.random.weights(TensorType::q4_k, {width, 19}));
        builder.append(Project{{input, Norm{width, 1e-5F}}, {{{matrix}, output}}});
        const Plan plan = builder.finish(output);
        Batch batch{.sequences = {{}}};
        for (int index = 0; index < rows; ++index)
            batch.rows.push_back(text_row(2 + index % 7, 0, index, true));
        EXPECT_LE(relative_error(run_once(plan, *backend, batch, {rows, rows}),
                                 run_once(plan, *make_reference_backend(), batch, {rows, rows}), 19),
                  operation_tolerance);
    }
}

// The matrix takes several pieces to upload to the small card, and the pages several allocations.
TEST_F(Vulkan, LargeTablesArriveWholeAndPagesCanBeCopiedReadAndWritten) {
    cases::CaseBuilder builder;
    const Tensor table = builder.random.normal({1024, 3000}, 0, 1);
    const Plan lookup = builder.finish(builder.embed(table));
    const Floats last = run_once(lookup, *backend, {{text_row(2999, 0, 0, true)}, {{}}}, {1, 1});
    EXPECT_TRUE(same_bits(last, std::span<const float>(read_floats(table)).last(1024)));

    const Plan plan = attention_plan(2, 0);
    const Capacity capacity{64, 1, {12000}};
    const auto executor = backend->load(plan, capacity);
    std::vector<Page> pages{3, 11999};
    Batch batch{.sequences = {{{pages}}}};
    for (int index = 0; index < 50; ++index) batch.rows.push_back(row_at(index, false));
    executor->run(batch);
    batch.rows = {row_at(50, true)};
    const auto run = [&] {
        const auto result = executor->run(batch);
        return Floats(result.begin(), result.end());
    };
    const Floats expected = run();

    std::vector<std::byte> bytes(backend->footprint(plan, capacity).page.full);
    executor->copy_page(PageKind::full, 3, 6000);
    executor->read_page(PageKind::full, 11999, page_positions, bytes);
    executor->write_page(PageKind::full, 0, bytes);
    std::ranges::fill(bytes, std::byte{0});
    for (const Page page : pages) executor->write_page(PageKind::full, page, bytes);
    EXPECT_FALSE(same_bits(run(), expected));
    pages[0] = 6000;
    pages[1] = 0;
    EXPECT_TRUE(same_bits(run(), expected));
}

TEST_F(Vulkan, PagesAreReadWithZerosPastTheirLastEntry) {
    testing::expect_clean_page_ends(*backend);
}

TEST_F(Vulkan, ExecutorsRunSideBySide) {
    const OperationCase check = case_named("project", TensorType::q6_k);
    const Plan plan = check.build();
    const auto run = [&](int chunk) { return run_case(check, plan, *backend, chunk, false); };
    std::vector<std::future<Floats>> others;
    for (const int chunk : {1, 2, 3}) others.push_back(std::async(std::launch::async, run, chunk));
    const Floats own = run(30);
    for (auto& other : others) EXPECT_TRUE(same_bits(own, other.get()));
}

TEST_F(Vulkan, ClocksEveryOperation) {
    const Plan plan = case_named("project", TensorType::q6_k).build();
    const auto executor = backend->load(plan, {1, 1});
    executor->operation_seconds();
    executor->run({{text_row(5, 0, 0, true)}, {{}}});
    for (size_t index = 0; index < plan.operations.size(); ++index) {
        if (std::holds_alternative<Project>(plan.operations[index])) {
            EXPECT_GT(executor->operation_seconds()[index], 0);
        }
    }
}

TEST(VulkanDrivers, OnlySoundOnesUseCooperativeMatrices) {
    EXPECT_TRUE(vulkan::has_sound_matrices(VK_DRIVER_ID_MESA_RADV, true, 32));
    EXPECT_TRUE(vulkan::has_sound_matrices(VK_DRIVER_ID_AMD_PROPRIETARY, true, 32));
    EXPECT_FALSE(vulkan::has_sound_matrices(VK_DRIVER_ID_AMD_PROPRIETARY, false, 32));
    EXPECT_FALSE(vulkan::has_sound_matrices(VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA, true, 8));
    EXPECT_FALSE(vulkan::has_sound_matrices(VK_DRIVER_ID_NVIDIA_PROPRIETARY, true, 32));
    EXPECT_FALSE(vulkan::has_sound_matrices(VK_DRIVER_ID_QUALCOMM_PROPRIETARY, true, 64));
}

TEST_F(Vulkan, RefusesWhatItsKernelsCannotHold) {
    const Plan plan = attention_plan(1, 0, 4096);
    EXPECT_TRUE(backend->can_run(plan, plan.operations.front()));
    EXPECT_FALSE(backend->can_run(plan, plan.operations.back()));
    EXPECT_TRUE(testing::fails_with([&] { backend->footprint(plan, {}); }, {"attention", "cannot run"}));
}

}  // namespace
}  // namespace taruca
