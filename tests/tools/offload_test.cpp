#include <atomic>
#include <numeric>
#include <set>

#include "backends/cpu/cpu_backend.h"
#include "backends/page_end_check.h"
#include "runtime/offload/offload_backend.h"
#include "support/support.h"
#include "tensor/quantize.h"
#include "tools/cases/operation_cases.h"
#include "tools/cases/random_tensors.h"

namespace taruca {
namespace {

// The CPU, in the part of a device with the given memory, speed and gaps.
struct Actor : Backend {
    std::string description() const override { return "actor"; }
    BackendFacts facts() const override { return {"actor"}; }
    bool can_run(const Plan& plan, const Operation& operation) const override {
        const auto index = &operation - plan.operations.data();
        const auto is_lacked = [&](MatrixId matrix) { return plan.matrices[matrix].type == lacked_type; };
        return (lacked_operations >> index % 32 & 1) == 0 &&
               std::ranges::none_of(matrices_of(operation), is_lacked);
    }
    std::optional<DeviceMemory> device_memory() const override {
        return DeviceMemory{uint64_t{1} << 40, false};
    }
    std::optional<Ceilings> measure_ceilings() const override { return ceilings; }
    Footprint footprint(const Plan& plan, const Capacity& capacity) const override {
        return cpu->footprint(plan, capacity);
    }
    std::unique_ptr<Executor> load(const Plan& plan, const Capacity& capacity) const override {
        ++*loads;
        return cpu->load(plan, capacity);
    }

    std::shared_ptr<Backend> cpu = make_cpu_backend(1);
    std::optional<TensorType> lacked_type;
    uint32_t lacked_operations = 0;
    std::optional<Ceilings> ceilings;
    std::shared_ptr<std::atomic<int>> loads = std::make_shared<std::atomic<int>>();
};

std::unique_ptr<Backend> pair(const Actor& gpu, const ModelOptions& options, const Actor& cpu = {}) {
    return make_offload_backend(std::make_unique<Actor>(gpu), std::make_unique<Actor>(cpu), options, 64);
}

constexpr int layers = 12;
constexpr int width = 64;
constexpr Capacity small{.rows = 4, .output_rows = 4};

// Each layer has attention and experts, and the experts are most of it.
Plan mixture() {
    Plan plan;
    RandomTensors random;
    const auto matrix = [&](const std::string& name, const std::vector<int64_t>& shape) {
        Tensor tensor = random.normal(shape, 0, 0.1F);
        tensor.name = name;
        return Linear{plan.matrices.add(name == "output" ? converted(tensor, TensorType::f16) : tensor)};
    };
    const Input stream{plan.add_value(width), Norm{width, 1e-6F}};
    plan.operations.emplace_back(
        Embed{.table = matrix("token_embd", {width, 1024}).matrix, .output = stream.value});
    for (int layer = 0; layer < layers; ++layer) {
        const auto own = [&](const char* name, const std::vector<int64_t>& shape) {
            return matrix("blk." + std::to_string(layer) + "." + name, shape);
        };
        Project all{stream};
        for (const char* name : {"attn_q", "attn_k", "attn_v"})
            all.projections.push_back({own(name, {width, width}), plan.add_value(width)});
        const ValueId queries = all.projections[0].output;
        const CacheId cache = plan.caches.add({1, width, width});
        const ValueId mixed = plan.add_value(width);
        const Route route{plan.add_value(32), true, plan.add_value(2), plan.add_value(2)};
        plan.operations.insert(
            plan.operations.end(),
            {all,
             PrepareAttention{.queries = queries,
                              .keys = all.projections[1].output,
                              .values = all.projections[2].output,
                              .cache = cache},
             Attend{queries, cache, 0.1F, mixed},
             Project{{mixed}, {{own("attn_output", {width, width}), stream.value, true}}},
             Project{stream, {{own("ffn_gate_inp", {width, 32}), route.logits}}}, route,
             Experts{stream, route.choices, route.weights, own("ffn_gate_exps", {width, width, 32}),
                     own("ffn_up_exps", {width, width, 32}), own("ffn_down_exps", {width, width, 32}),
                     stream.value}});
    }
    const ValueId logits = plan.add_value(1024);
    plan.operations.emplace_back(Project{stream, {{matrix("output", {width, 1024}), logits}}});
    plan.finish(logits);
    return plan;
}

class Offload : public ::testing::Test {
protected:
    std::string explain(const PlacementOverrides& overrides, const Actor& gpu = {}) const {
        return pair(gpu, {.overrides = overrides})->explain(plan, small);
    }

    const Plan plan = mixture();
};

bool says(const std::string& text, std::string_view part) {
    return text.find(part) != std::string::npos;
}

TEST(OffloadBackend, GivesTheSameBitsWhereverAnOperationRuns) {
    const auto cpu = make_cpu_backend(1);
    std::set<std::string> seen;
    for (const OperationCase& check : operation_cases()) {
        if (!seen.insert(check.operation).second) continue;
        const Plan plan = check.build();
        const std::vector<float> expected = run_case(check, plan, *cpu, 19, true);
        for (const uint32_t lacked : {0x55555555U, 0x66666666U, ~0U}) {
            Actor gpu;
            gpu.lacked_operations = lacked;
            EXPECT_TRUE(run_case(check, plan, *pair(gpu, {}), 19, true) == expected)
                << check.operation << ' ' << lacked;
        }
    }
}

TEST_F(Offload, GivesUpExpertsBeforeAttentionAndStaysWithinTheBudget) {
    EXPECT_EQ(explain({}), "all of it is on the GPU");
    const uint64_t all = pair({}, {})->footprint(plan, small).device->fixed;
    bool attention_left = false;
    uint64_t held_before = all;
    for (uint64_t budget = all; budget > 600'000; budget = budget * 4 / 5) {
        const PlacementOverrides overrides{.device_memory = budget};
        const DeviceShare share = *pair({}, {.overrides = overrides})->footprint(plan, small).device;
        EXPECT_LE(share.fixed, std::min(budget, held_before));
        EXPECT_GT(share.fixed + 2 * all / layers, budget) << "room is wasted";
        held_before = share.fixed;
        if (!says(explain(overrides), "attention")) continue;
        attention_left = true;
        EXPECT_TRUE(says(explain(overrides), "12 of 12 layers of experts")) << explain(overrides);
    }
    EXPECT_TRUE(attention_left);
}

TEST_F(Offload, ObeysLlamaCppsFlags) {
    EXPECT_TRUE(says(explain({.cpu_expert_layers = 5}), "CPU: 5 of 12 layers of experts"));
    EXPECT_TRUE(says(explain({.gpu_layers = 4}), "9 of 12 layers of experts, 9 of 12 attention"));
    EXPECT_TRUE(
        says(explain({.tensors = {{R"(blk\.1\d\..*exps)", true}, {"exps", false}}}), "CPU: 10 of 12 layers"));
    const PlacementOverrides too_much{.device_memory = 1 << 20, .gpu_layers = 99};
    EXPECT_GT(pair({}, {.overrides = too_much})->footprint(plan, small).device->fixed, 10 << 20);
}

TEST_F(Offload, NamesWhatTheGpuLacksAndPredictsASpeed) {
    Actor gpu;
    gpu.lacked_type = TensorType::f16;
    EXPECT_TRUE(says(explain({}, gpu), "cannot run project (f16)"));
    Actor cpu;
    gpu.ceilings = {1e30, 1e30};
    cpu.ceilings = {2.0 * width * 1024 * 50, 1};
    const std::string text = pair(gpu, {}, cpu)->explain(plan, small);
    EXPECT_TRUE(says(text, "up to 50 tokens a second")) << text;
}

TEST_F(Offload, APageHoldsBothDevicesParts) {
    const auto backend = pair({}, {.overrides = {.gpu_layers = 5}});
    const Capacity capacity{.rows = 4, .output_rows = 4, .pages = {.full = 3}};
    const auto executor = backend->load(plan, capacity);
    const auto next = [&](Page page, int index) {
        const auto logits = executor->run({{text_row(5 + index, 0, index, true)}, {{{std::span(&page, 1)}}}});
        return std::vector(logits.begin(), logits.end());
    };
    next(0, 0);
    executor->copy_page(PageKind::full, 0, 1);
    std::vector<std::byte> bytes(backend->footprint(plan, capacity).page.full);
    executor->read_page(PageKind::full, 0, 1, bytes);
    const std::vector<float> expected = next(0, 1);
    EXPECT_NE(next(2, 1), expected);
    executor->write_page(PageKind::full, 2, bytes);
    EXPECT_EQ(next(1, 1), expected);
    EXPECT_EQ(next(2, 1), expected);
    EXPECT_EQ(executor->operation_seconds().size(), plan.operations.size());
}

TEST(OffloadBackend, ReadsBothDevicesPartsOfAPageWithZerosPastItsLastEntry) {
    Actor gpu;
    gpu.lacked_operations = 1U << 4;  // the first layer's attention
    testing::expect_clean_page_ends(*pair(gpu, {}));
}

TEST_F(Offload, OnlyLongStepsUploadExpertsAndOnlyIfAsked) {
    Actor slow_cpu;
    slow_cpu.ceilings = {1, 1};
    const OperationCase text{.type = TensorType::f16, .sequence_lengths = {600}};
    const std::vector<float> expected = run_case(text, plan, *slow_cpu.cpu, 600, true);
    const auto loads = [&](int chunk, ModelOptions options) {
        options.overrides.cpu_expert_layers = 3;
        const Actor gpu;
        const auto backend = pair(gpu, options, slow_cpu);
        EXPECT_TRUE(run_case(text, plan, *backend, chunk, true) == expected);
        return gpu.loads->load();
    };
    // Two are the trial. Two steps take three layers each, and the first layer is fetched again for a third.
    EXPECT_EQ(loads(300, {.upload_experts = true}), 1 + 2 + 6 + 1);
    EXPECT_EQ(loads(200, {.upload_experts = true}), 1 + 2);
    EXPECT_EQ(loads(300, {.upload_experts = true, .exact = true}), 1);
    EXPECT_EQ(loads(300, {}), 1);
}

TEST(Trial, PassesASoundDeviceAndCatchesAWrongOne) {
    require_agreement_with_reference(Actor());
    struct Forgetful : Actor {
        std::unique_ptr<Executor> load(const Plan& plan, const Capacity& capacity) const override {
            wrong = plan;
            wrong.ropes.front().magnitude = 0;
            return cpu->load(wrong, capacity);
        }
        mutable Plan wrong;
    };
    EXPECT_TRUE(
        testing::fails_with([] { require_agreement_with_reference(Forgetful()); }, {"actor computed"}));
}

}  // namespace
}  // namespace taruca
