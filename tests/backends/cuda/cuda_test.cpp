// The CUDA kernels, behind the real executor, on the emulator.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/emulated_device.h"
#include "backends/cuda/emulator.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/weight_layout.h"
#include "backends/page_end_check.h"
#include "backends/reference/reference_backend.h"
#include "engine/sampling/sampler.h"
#include "plan/peer.h"
#include "quant/fit_blocks.h"
#include "runtime/arithmetic_version.h"
#include "runtime/digest.h"
#include "runtime/offload/offload_backend.h"
#include "support/support.h"
#include "tensor/quantize.h"
#include "tools/cases/case_builder.h"
#include "tools/cases/draw_cases.h"
#include "tools/cases/gpu_cases.h"
#include "tools/strided_plan.h"

namespace taruca {
namespace {

using enum TensorType;
using Floats = std::vector<float>;

bool same_bits(std::span<const float> left, std::span<const float> right) {
    return std::ranges::equal(std::as_bytes(left), std::as_bytes(right));
}

OperationCase case_named(std::string_view name, TensorType type) {
    auto cases = operation_cases();
    std::ranges::move(gpu_cases(), std::back_inserter(cases));
    const auto found = std::ranges::find_if(
        cases, [&](const auto& one) { return one.operation == name && one.type == type; });
    return cases.at(found - cases.begin());
}

// One sequence, with all the pages that it needs.
class Rows {
public:
    explicit Rows(int count, int first_wanted = 0) : pages_(count / page_positions + 1) {
        std::iota(pages_.begin(), pages_.end(), 0);
        batch.sequences = {{{pages_, pages_}}};
        for (int index = 0; index < count; ++index)
            batch.rows.push_back(text_row(2 + index * index % 47, 0, index, index >= first_wanted));
    }

    Capacity capacity(TensorType type = f16) const {
        const auto rows = static_cast<int>(batch.rows.size());
        return {rows, rows, {rows / page_positions + 1, rows / page_positions + 1, 1}, type};
    }

    Floats results(const Plan& plan, const Backend& backend, TensorType type = f16) const {
        const auto executor = backend.load(plan, capacity(type));
        const auto result = executor->run(batch);
        return {result.begin(), result.end()};
    }

    Batch batch;

private:
    std::vector<Page> pages_;
};

// Token 0 gives NaN throughout.
Plan attention_plan(const Cache& cache, int group, float query_size = 1) {
    cases::CaseBuilder builder;
    const auto embed = [&](int width, float size) {
        Floats values = read_floats(builder.random.normal({width, 50}, 0, size));
        std::fill_n(values.begin(), width, NAN);
        return builder.embed(tensor_from_floats("", {width, 50}, values));
    };
    PrepareAttention prepare{.queries = embed(cache.key_size * group, query_size),
                             .keys = embed(cache.key_size, 1),
                             .cache = builder.plan.caches.add(cache)};
    if (!cache.latent) prepare.values = embed(cache.value_size, 1);
    const ValueId output = builder.plan.add_value(cache.value_size * group);
    builder.append(prepare);
    builder.append(
        Attend{prepare.queries, prepare.cache, 1 / query_size / std::sqrt(1.0F * cache.key_size), output});
    return builder.finish(output);
}

class Cuda : public ::testing::Test {
protected:
    double error_of(const Plan& plan, const Rows& rows, TensorType type = f16) const {
        return relative_error(rows.results(plan, *backend, type), rows.results(plan, *reference, type),
                              plan.width(plan.result()));
    }

    Floats checked_results(const OperationCase& check, const Plan& plan, int chunk) const {
        Floats results = run_case(check, plan, *backend, chunk, true);
        EXPECT_LE(relative_error(results, run_case(check, plan, *reference, chunk, true),
                                 plan.width(plan.result())),
                  operation_tolerance);
        return results;
    }

    std::shared_ptr<cuda::EmulatedDevice> device = std::make_shared<cuda::EmulatedDevice>();
    std::unique_ptr<Backend> backend = gpu::make_backend(device, 1);
    std::unique_ptr<Backend> reference = make_reference_backend();
};

uint64_t start_of(const Digest& digest) {
    uint64_t start = 0;
    std::memcpy(&start, digest.data(), sizeof start);
    return start;
}

// The cases' inputs and sines come from these.
uint64_t digest_of_c_library() {
    Hasher hasher;
    for (int step = 1; step < 20000; ++step) {
        const float x = static_cast<float>(step) / 1000;
        hasher.add(std::array{std::sin(x), std::cos(x), std::exp(-x), std::log(x), std::log1p(x), std::erf(x),
                              std::tanh(x), std::pow(0.6F, x)});
    }
    return start_of(hasher.add_all(read_floats(RandomTensors().normal({1000}, 0, 1))).finish());
}

void add_page_layouts(Hasher& hasher, const Backend& backend) {
    const Plan plan = attention_plan({1, 64, 32}, 2);
    const Rows rows(page_positions);
    for (const TensorType type : {f32, f16, q8_0, q4_0}) {
        const auto executor = backend.load(plan, rows.capacity(type));
        executor->run(rows.batch);
        std::vector<std::byte> bytes(backend.footprint(plan, rows.capacity(type)).page.full);
        executor->read_page(PageKind::full, 0, page_positions, bytes);
        hasher.add_bytes(bytes);
    }
}

// The cases' inputs survive rounding, and none of their values dwarfs the rest. These show how inputs and
// 16-bit weights are rounded, and the outliers show the largest level.
void add_rounding(Hasher& hasher, const Backend& backend) {
    for (const TensorType type : {f16, bf16, q8_0, q4_k}) {
        cases::CaseBuilder builder;
        const auto with_outliers = [&](int rows) {
            Floats values = read_floats(builder.random.normal({512, rows}, 0, 0.01F));
            for (size_t index = 0; index < values.size(); index += 512) values[index + 7] = 19.7F;
            return tensor_from_floats("", {512, rows}, values);
        };
        const ValueId input = builder.embed(with_outliers(50));
        const Tensor weights =
            is_quantized(type) ? builder.random.weights(type, {512, 64}) : converted(with_outliers(64), type);
        const ValueId output = builder.plan.add_value(64);
        builder.append(Project{{input}, {{{builder.plan.matrices.add(weights)}, output}}});
        hasher.add_all(Rows(3).results(builder.finish(output), backend));
    }
}

void add_quantizers(Hasher& hasher) {
    const Floats values = read_floats(RandomTensors().normal({256, 8}, 0, 1));
    for (const TensorType type : fitted_types) {
        for (const SearchEffort effort : {SearchEffort::brief, SearchEffort::full}) {
            std::vector<std::byte> bytes(byte_count(type, std::ssize(values)));
            fit_blocks(type, effort, values, Floats(256, 1), bytes);
            hasher.add_bytes(bytes);
        }
    }
}

// One test does both, since the emulator is slow.
TEST_F(Cuda, EveryCaseAgreesWithTheReferenceAndWithTheArithmeticVersion) {
    const auto cpu = make_cpu_backend(1);
    Hasher hasher;
    for (const OperationCase& check : operation_cases()) {
        SCOPED_TRACE(fmt::format("{}, {}", check.operation, type_info(check.type).name));
        const Plan plan = check.build();
        if (can_run_case(plan, *backend)) hasher.add_all(checked_results(check, plan, 77));
        hasher.add_all(run_case(check, plan, *cpu, 77, true));
    }
    require_agreement_with_reference(*backend);

    add_page_layouts(hasher, *backend);
    add_page_layouts(hasher, *cpu);
    add_rounding(hasher, *backend);
    add_rounding(hasher, *cpu);
    add_quantizers(hasher);
    const uint64_t library = digest_of_c_library();
    const uint64_t found = start_of(hasher.finish());
    if (!cpu::is_int16(TensorType::f16)) GTEST_SKIP() << "the version was recorded on x86";
    if (library != 0xcb191aa4cf50895c) GTEST_SKIP() << "the version was recorded with another C library";
    EXPECT_EQ(found, arithmetic_version) << fmt::format(
        "some bits have changed; if they were meant to, set arithmetic_version to {:#x}", found);
}

TEST_F(Cuda, PagesAreReadWithZerosPastTheirLastEntry) {
    testing::expect_clean_page_ends(*backend);
}

TEST_F(Cuda, LayersWithStridedCachesGoToTheCpu) {
    const Plan plan = testing::strided_plan();
    const OperationCase check{.type = f32, .sequence_lengths = {140, 5}};
    const auto both = make_offload_backend(gpu::make_backend(device, 1), make_cpu_backend(1), {}, 256);
    EXPECT_LE(relative_error(run_case(check, plan, *both, 77, true),
                             run_case(check, plan, *reference, 77, true), cases::vocabulary),
              operation_tolerance);
    const Footprint footprint = both->footprint(plan, {});
    EXPECT_EQ(footprint.device->page.windowed, footprint.page.windowed);
    EXPECT_EQ(footprint.device->page.strided[0], 0);
}

TEST_F(Cuda, AStepThatIsCutIntoManySubmissionsKeepsItsBits) {
    const Plan plan = attention_plan({1, 32, 32}, 2);
    const Rows rows(70);
    const Floats whole = rows.results(plan, *backend);
    device->cut_work_at(1);
    const auto executor = backend->load(plan, rows.capacity());
    executor->operation_seconds();
    for (int run = 0; run < 2; ++run) EXPECT_TRUE(same_bits(executor->run(rows.batch), whole));
}

// One row prepares its own inputs, a few go through the rings, and more take the other kernel's two sizes.
TEST_F(Cuda, MatmulsKeepTheirBitsInAnyBatch) {
    std::vector<OperationCase> checks{case_named("gated_project, adapted", q4_k),
                                      case_named("project_heads", f16), case_named("experts, adapted", q8_0),
                                      case_named("experts, gate and up", mxfp4),
                                      case_named("experts, down", q6_k)};
    for (const TypeInfo& info : tensor_types) {
        if (gpu::has_layout(info.type)) checks.push_back(case_named("project with norm", info.type));
    }
    for (OperationCase& check : checks) {
        SCOPED_TRACE(fmt::format("{}, {}", check.operation, type_info(check.type).name));
        const Plan plan = check.build();
        check.sequence_lengths = {70};
        const Floats many = checked_results(check, plan, 70);
        check.sequence_lengths = {13};
        const Floats few = run_case(check, plan, *backend, std::array{3, 1, 9}, true);
        EXPECT_TRUE(same_bits(few, std::span(many).first(few.size())));
    }
}

TEST_F(Cuda, WgmmaGivesTheBitsOfTheOtherKernels) {
    for (OperationCase check : {case_named("project", q4_k), case_named("gated_project, adapted", q4_k),
                                case_named("project with norm", q5_k), case_named("project with norm", q6_k),
                                case_named("experts, gate and up", q6_k)}) {
        SCOPED_TRACE(fmt::format("{}, {}", check.operation, type_info(check.type).name));
        const Plan plan = check.build();
        check.sequence_lengths = {70};
        const auto results = [&](bool has_wgmma, bool spoiled) {
            device->card = cuda::EmulatedDevice::hopper;
            device->card.has_wgmma = has_wgmma;
            cuda::emulator::spoil_wgmma(spoiled);
            return run_case(check, plan, *backend, 70, true);
        };
        const Floats expected = results(false, false);
        EXPECT_FALSE(same_bits(results(true, true), expected));
        EXPECT_TRUE(same_bits(results(true, false), expected));
    }
}

// One multiprocessor takes long tiles, and a block many pairs. Three hundred take a pair each.
TEST_F(Cuda, TheCardDoesNotShowInAMatmulsBits) {
    for (OperationCase check :
         {case_named("gated_project, adapted", q4_k), case_named("project with norm", q6_k),
          case_named("project", f16), case_named("project beside q6_k", q5_k)}) {
        SCOPED_TRACE(fmt::format("{}, {}", check.operation, type_info(check.type).name));
        const Plan plan = check.build();
        check.sequence_lengths = {79};
        const auto results = [&](const cuda::Card& card) {
            device->card = card;
            device->set_ample_workgroups(card.multiprocessors);
            return run_case(check, plan, *backend, std::array{70, 1, 8}, true);
        };
        const Floats expected = results({.multiprocessors = 300});
        EXPECT_TRUE(same_bits(results(cuda::EmulatedDevice::hopper), expected));
        EXPECT_TRUE(same_bits(results({.multiprocessors = 1}), expected));
    }
}

// Long rows go round the rings many times, and with many outputs a block takes several pairs of strips.
TEST_F(Cuda, MatmulsTakeTheShapesOfRealModels) {
    device->card = cuda::EmulatedDevice::hopper;
    for (const auto& [type, width, outputs, max_rows] :
         {std::tuple{q4_k, 14336, 19, 49}, {q8_0, 33024, 9, 8}, {bf16, 2880, 21, 49}, {q5_0, 64, 24601, 2}}) {
        SCOPED_TRACE(type_info(type).name);
        cases::CaseBuilder builder;
        const ValueId input = builder.embed(builder.random.exact_inputs(width, 50, type == q4_k ? 256 : 32));
        const ValueId output = builder.plan.add_value(outputs);
        const MatrixId matrix = builder.plan.matrices.add(builder.random.weights(type, {width, outputs}));
        builder.append(Project{{input, Norm{width, 1e-5F}}, {{{matrix}, output}}});
        const Plan plan = builder.finish(output);
        const Floats many = Rows(max_rows).results(plan, *backend);
        EXPECT_LE(relative_error(many, Rows(max_rows).results(plan, *reference), outputs),
                  operation_tolerance);
        EXPECT_TRUE(same_bits(Rows(1).results(plan, *backend), std::span(many).first(outputs)));
    }
}

TEST_F(Cuda, ValuesBeyondHalfPrecisionDoNotOverflow) {
    cases::CaseBuilder builder;
    Floats inputs = read_floats(builder.random.exact_inputs(96, 50, 32));
    for (float& input : inputs) input *= 1e9F;
    const ValueId input = builder.embed(tensor_from_floats("", {96, 50}, inputs));
    const ValueId output = builder.plan.add_value(20);
    builder.append(
        Project{{input}, {{{builder.plan.matrices.add(builder.random.weights(f16, {96, 20}))}, output}}});
    EXPECT_LE(error_of(builder.finish(output), Rows(3)), operation_tolerance);
    for (const float size : {1e7F, 1e-7F})
        EXPECT_LE(error_of(attention_plan({1, 32, 32}, 2, size), Rows(9)), operation_tolerance);
}

// Half a last place is 2^-11 of an input at most, and the inputs' errors do not add up in step.
TEST_F(Cuda, RoundingInputsFor16BitWeightsLosesLessThanHalfAPlaceOfF16) {
    for (const TensorType type : {f16, bf16}) {
        cases::CaseBuilder builder;
        const ValueId output = builder.plan.add_value(64);
        const MatrixId matrix = builder.plan.matrices.add(builder.random.weights(type, {512, 64}));
        builder.append(Project{{builder.normal_inputs(512)}, {{{matrix}, output}}});
        EXPECT_LE(error_of(builder.finish(output), Rows(3)), 0x1p-11);
    }
}

TEST_F(Cuda, AttentionAndRecurrencesKeepTheirBitsInAnyBatch) {
    for (const auto& [name, type] : {std::pair{"attend", q8_0},
                                     {"attend with window", f16},
                                     {"attend, biased scores", f16},
                                     {"scan, decay by row", f32},
                                     {"convolve", f32}}) {
        SCOPED_TRACE(name);
        OperationCase check = case_named(name, type);
        if (type != f32) check.sequence_lengths = {141, 1};
        const Plan plan = check.build();
        const Floats whole = run_case(check, plan, *backend, 600, true);
        EXPECT_TRUE(same_bits(whole, run_case(check, plan, *backend, type == f16 ? 1 : 3, false)));
    }
}

// Many queries merge segments as they go, fewer leave it to waves of partial results, and one to a single
// wave.
TEST_F(Cuda, AttentionKeepsItsBitsHoweverItIsSplit) {
    for (const auto& [value_size, group, first_wanted] :
         {std::tuple{16, 64, 200}, {160, 32, 221}, {1024, 32, 227}}) {
        const Plan plan = attention_plan({1, 16, value_size}, group);
        const Floats many = Rows(270, first_wanted).results(plan, *backend);
        const Floats last = Rows(270, 269).results(plan, *backend);
        EXPECT_LE(relative_error(last, Rows(270, 269).results(plan, *reference), value_size * group),
                  operation_tolerance);
        EXPECT_TRUE(same_bits(last, std::span(many).last(last.size())));
    }
}

TEST_F(Cuda, AttentionTakesTheWidestHeads) {
    for (const int size : {576, 2048}) {
        const Cache cache{.heads = 1, .key_size = size, .value_size = 512, .latent = true};
        EXPECT_LE(error_of(attention_plan(cache, 20), Rows(35, 34)), operation_tolerance);
    }
}

TEST_F(Cuda, AttentionIgnoresWhatAReusedPageHeld) {
    Rows poison(300, 300);
    for (Row& row : poison.batch.rows) row.token = 0;
    Rows rows(281);
    for (Row& row : rows.batch.rows) {
        row.wants_logits = row.index % 50 < 2;
        row.last_visible = std::min(row.index + 140, 280);
    }
    for (const auto& [type, window] : {std::pair{f16, 0}, {q4_0, 9}}) {
        const Plan plan = attention_plan({1, 32, 32, window}, 2);
        const auto executor = backend->load(plan, poison.capacity(type));
        executor->run(poison.batch);
        EXPECT_LE(relative_error(executor->run(rows.batch), rows.results(plan, *reference, type), 64),
                  operation_tolerance);
    }
}

TEST_F(Cuda, TheCasesForGpusAgreeWithTheReference) {
    for (const OperationCase& check : gpu_cases()) {
        SCOPED_TRACE(fmt::format("{}, {}", check.operation, type_info(check.type).name));
        checked_results(check, check.build(), 77);
    }
}

TEST_F(Cuda, DecodingALayerOfQ4KMTakesFiveKernels) {
    constexpr int width = 256;
    cases::CaseBuilder builder;
    Plan& plan = builder.plan;
    const auto linear = [&](int outputs = 256, TensorType type = q4_k) {
        return Linear{plan.matrices.add(builder.random.weights(type, {width, outputs}))};
    };
    const Input stream{builder.normal_inputs(width), builder.norm(width)};
    const PrepareAttention prepare{.queries = plan.add_value(width),
                                   .keys = plan.add_value(64),
                                   .values = plan.add_value(64),
                                   .cache = plan.caches.add({1, 64, 64})};
    const ValueId mixed = plan.add_value(width);
    const ValueId hidden = plan.add_value(width);
    builder.append(Project{
        stream,
        {{linear(), prepare.queries}, {linear(64), *prepare.keys}, {linear(64, q6_k), *prepare.values}}});
    builder.append(prepare);
    builder.append(Attend{prepare.queries, prepare.cache, 1e-3F, mixed});
    builder.append(Project{{mixed}, {{linear(), stream.value, true}}});
    builder.append(GatedProject{stream, linear(), linear(), hidden});
    builder.append(Project{{hidden}, {{linear(), stream.value, true}}});
    const Plan layer = builder.finish(stream.value);

    const Rows rows(130, 127);
    const auto executor = backend->load(layer, rows.capacity());
    const auto all = executor->run(rows.batch);
    const Floats whole(all.begin(), all.end());
    for (const int index : {127, 128, 129}) {
        device->grids = -1;  // for the embedding
        EXPECT_TRUE(same_bits(executor->run({{rows.batch.rows[index]}, rows.batch.sequences}),
                              std::span(whole).subspan(width * (index - 127), width)));
        EXPECT_EQ(device->grids, 5);
    }
}

// One row's heads are prepared by its attention, but not if that would write over keys that others still
// read, or if the queries are wanted again.
TEST_F(Cuda, AttentionPreparesItsHeadsOnlyWhereThatIsSafe) {
    for (const auto& [group, value_size, reused, grids] :
         {std::tuple{1, 64, false, 1}, {4, 64, false, 1}, {2, 32, false, 2}, {4, 64, true, 2}}) {
        cases::CaseBuilder builder;
        Plan& plan = builder.plan;
        const PrepareAttention prepare{.queries = builder.normal_inputs(2 * group * 64),
                                       .keys = builder.normal_inputs(2 * 64),
                                       .values = builder.normal_inputs(2 * value_size),
                                       .query_norm = builder.norm(64),
                                       .rope = plan.ropes.add({Rope::Pairing::half, Floats(32, 0.1F)}),
                                       .cache = plan.caches.add({2, 64, value_size})};
        const ValueId output = plan.add_value(2 * group * value_size);
        builder.append(prepare);
        builder.append(Attend{prepare.queries, prepare.cache, 0.1F, output});
        if (reused) builder.append(Attend{prepare.queries, prepare.cache, 0.2F, output});
        const Plan finished = builder.finish(output);

        const Rows rows(130, 129);
        const auto executor = backend->load(finished, rows.capacity());
        executor->run({{rows.batch.rows.begin(), rows.batch.rows.end() - 1}, rows.batch.sequences});
        device->grids = reused ? -4 : -3;  // for the embeddings, and the second attention
        const auto found = executor->run({{rows.batch.rows.back()}, rows.batch.sequences});
        EXPECT_EQ(device->grids, grids);
        EXPECT_TRUE(same_bits(found, rows.results(finished, *backend)));
    }
}

// The usual heads of one row take a shorter way.
TEST_F(Cuda, HeadsKeepTheirBitsWhenDecoding) {
    using enum Rope::Pairing;
    for (const auto& [size, group, rope] :
         {std::tuple{128, 8, Rope{half, Floats(64, 0.1F)}},
          {96, 3, Rope{.pairing = half, .frequencies = Floats(12, 0.2F), .first = 8}},
          {64, 11, Rope{adjacent, Floats(16, 0.3F)}},
          {32, 1, Rope{half, Floats(7, 0.4F)}}}) {
        SCOPED_TRACE(size);
        cases::CaseBuilder builder;
        Plan& plan = builder.plan;
        const PrepareAttention prepare{
            .queries = builder.normal_inputs(2 * group * size),
            .keys = builder.normal_inputs(2 * size),
            .values = builder.normal_inputs(2 * size),
            .query_norm = Norm{size, 1e-2F, builder.vector(2 * group * size, 1, 0.2F)},
            .key_norm = Norm{size, 1e-3F, builder.vector(size, 1, 0.2F)},
            .value_norm = Norm{size, 1e-2F},
            .rope = plan.ropes.add(rope),
            .cache = plan.caches.add({2, size, size})};
        const ValueId output = plan.add_value(2 * group * size);
        builder.append(prepare);
        builder.append(Attend{prepare.queries, prepare.cache, 0.1F, output});
        const Plan finished = builder.finish(output);
        const OperationCase check{.type = f16, .sequence_lengths = {35}};
        EXPECT_TRUE(same_bits(run_case(check, finished, *backend, std::array{1, 1, 29, 1, 1, 1, 1}, true),
                              run_case(check, finished, *backend, 35, true)));
    }
}

TEST_F(Cuda, DrawsAgreeWithTheSampler) {
    EXPECT_EQ(share_of_wrong_draws(*backend), 0);

    // Peaked, nearly flat, and full of ties. Only a peaked row's contenders fit in shared memory.
    constexpr int width = 33001;
    constexpr int rows = 3;
    cases::CaseBuilder builder;
    Floats logits = read_floats(builder.random.normal({width, rows}, 0, 4));
    for (float& logit : std::span(logits).subspan(width, width)) logit /= 16;
    for (float& logit : std::span(logits).last(width)) logit = std::min(std::round(logit), 9.0F);
    const Plan plan = builder.finish(builder.embed(tensor_from_floats("", {width, rows}, logits)));
    Rows batch(rows);
    for (Row& row : batch.batch.rows) row.token = row.index;
    const auto executor = backend->load(plan, batch.capacity());
    KeptResult& kept = *executor->run_and_keep(batch.batch);

    std::mt19937_64 random(1);
    const auto any_of = [&]<class Item>(std::initializer_list<Item> items) {
        return items.begin()[random() % items.size()];
    };
    for (int trial = 0; trial < 150; ++trial) {
        SamplingOptions options;
        options.temperature = any_of({1e-9F, 0.6F, 1.0F, 5.0F});
        options.top_k = any_of({0, 0, 0, 1, 3, 40, 5000, 2 * width});
        options.top_p = any_of({1.0F, 1.0F, 0.95F, 0.3F, 0.01F, 0.0F});
        options.min_p = any_of({0.0F, 0.0F, 0.05F, 0.6F, 1.0F});
        options.seed = random();
        options.repeat_penalty = 1.3F;
        options.biases = {{any_of({0, 5, 32773}), any_of({-INFINITY, 3.0F, 15.0F})}};
        std::vector<uint64_t> allowed(any_of({0, 0, 1, 400}));
        std::ranges::generate(allowed, std::ref(random));
        const std::vector<Token> history{5, 17, 5};
        std::vector<Draw::Adjustment> adjustments;
        Draw draw = describe_draw(history, options, adjustments).value();
        draw.row = trial % rows;
        draw.allowed = allowed;
        Token token = 0;
        kept.draw({&draw, 1}, {&token, 1});
        EXPECT_EQ(token, Sampler().sample(std::span(logits).subspan(draw.row * width, width), history,
                                          options, allowed))
            << trial;
    }
}

TEST_F(Cuda, APeerOnTheStreamGetsTheDevicesOwnValues) {
    struct Doubler final : Peer {
        void exchange(const Batch& /*batch*/, const Parcels& parcels) override {
            exchange_on_stream(nullptr, parcels);
        }
        bool works_on_streams() const override { return true; }
        void exchange_on_stream(void* given, const Parcels& parcels) override {
            stream = given;
            std::ranges::transform(parcels.sent[0], parcels.received[0].begin(),
                                   [](float value) { return 2 * value; });
        }
        void* stream = nullptr;
    };
    const auto peer = std::make_shared<Doubler>();
    cases::CaseBuilder builder;
    const ValueId sent = builder.normal_inputs(7);
    const ValueId received = builder.plan.add_value(7);
    builder.append(Exchange{{sent}, {received}, peer});
    const Plan plan = builder.finish(received);
    const Floats expected = Rows(5, 2).results(plan, *reference);
    EXPECT_TRUE(same_bits(Rows(5, 2).results(plan, *backend), expected));
    EXPECT_EQ(peer->stream, device->traits().stream);
}

TEST_F(Cuda, TheEmulatorNoticesAStrayAccess) {
    const auto memory = device->allocate(4 * 100, gpu::Place::device);
    const auto sum = [&](int offset, int width) {
        const auto commands = device->make_commands();
        commands->launch({gpu::KernelName::sum_experts},
                         gpu::SumArguments{memory->address + offset, 0, memory->address, 1, width}, 1);
        commands->submit();
    };
    EXPECT_TRUE(testing::fails_with([&] { sum(0, 101); }, {"out of bounds"}));
    EXPECT_TRUE(testing::fails_with([&] { sum(2, 50); }, {"misaligned"}));
    sum(0, 100);
}

}  // namespace
}  // namespace taruca
