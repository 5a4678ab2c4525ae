// Which launches the shared layer makes, for CUDA and for Vulkan. No kernel runs.
#include <bit>
#include <cstring>
#include <set>

#include "backends/gpu/extras.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/weight_layout.h"
#include "runtime/offload/offload_backend.h"
#include "support/support.h"
#include "tools/cases/case_builder.h"
#include "tools/cases/gpu_cases.h"

namespace taruca {
namespace {

using gpu::KernelName;

template <class Arguments>
Arguments read_arguments(std::span<const std::byte> bytes) {
    Arguments arguments;
    std::memcpy(&arguments, bytes.data(), sizeof arguments);
    return arguments;
}

struct Notes {
    std::set<std::string> kernels;  // with the choices that lead through other code
    double most_work = 0;           // multiply-adds of the matmuls in one submission
};

class NotingCommands final : public gpu::Commands {
public:
    explicit NotingCommands(Notes& notes) : notes_(notes) {}

    void copy(const gpu::Region& /*from*/, const gpu::Region& /*to*/, gpu::Order /*order*/) override {}
    void mark_time() override {}
    void submit() override { notes_.most_work = std::max(notes_.most_work, work_); }
    void wait() override {}
    std::vector<double> seconds_between_marks() override { return {}; }

private:
    void launch_kernel(const gpu::Kernel& kernel, std::span<const std::byte> arguments, int64_t workgroups,
                       gpu::Order /*order*/) override {
        std::string variant = std::to_string(kernel.size);
        if (kernel.name == KernelName::attend || kernel.name == KernelName::fused_attend)
            variant += read_arguments<gpu::AttendArguments>(arguments).partials != 0 ? " by segment" : "";
        if (kernel.name == KernelName::fused_matmul) {
            const auto the = read_arguments<gpu::FusedMatmulArguments>(arguments);
            variant = fmt::format("{}{}{}", kernel.size <= gpu::few_fused_items ? "few" : variant,
                                  the.prepares ? " prepares" : "", the.gated ? " gated" : "");
        }
        if (kernel.name == KernelName::matmul_many) {
            const auto the = read_arguments<gpu::MatmulArguments>(arguments);
            work_ +=
                1.0 * workgroups / the.tile_count * gpu::tile_outputs * the.matrix.inputs * the.row_count;
        }
        notes_.kernels.insert(
            fmt::format("{} {} {}", static_cast<int>(kernel.name), type_info(kernel.type).name, variant));
    }

    Notes& notes_;
    double work_ = 0;
};

struct NotingDevice final : gpu::Device {
    struct Memory final : gpu::Allocation {
        explicit Memory(uint64_t size) : held(static_cast<std::byte*>(std::calloc(size + 1, 1)), std::free) {
            mapped = held.get();
            address = std::bit_cast<gpu::Address>(mapped);
            bytes = size;
        }
        std::shared_ptr<std::byte> held;
    };

    const gpu::DeviceTraits& traits() const override { return own_traits; }
    uint64_t free_bytes() const override { return 1 << 30; }
    std::unique_ptr<gpu::Allocation> allocate(uint64_t bytes, gpu::Place /*place*/) override {
        return std::make_unique<Memory>(bytes);
    }
    std::unique_ptr<gpu::Commands> make_commands() override {
        return std::make_unique<NotingCommands>(notes);
    }

    gpu::DeviceTraits own_traits{.max_allocation = 1 << 30};
    Notes notes;
};

// Attention, a feed-forward block and experts.
Plan whole_layer(TensorType type) {
    constexpr int width = 256;
    cases::CaseBuilder builder;
    Plan& plan = builder.plan;
    const MatrixId matrix = plan.matrices.add(builder.random.weights(type, {width, width}));
    const Linear stack{plan.matrices.add(builder.random.weights(type, {width, width, 4}))};
    const Input stream{builder.embed(plan.matrices[matrix]), builder.norm(width)};
    const PrepareAttention prepare{.queries = builder.normal_inputs(4 * width),
                                   .keys = plan.add_value(width),
                                   .values = plan.add_value(width),
                                   .cache = plan.caches.add({4, 64, 64})};
    const ValueId hidden = plan.add_value(width);
    const Route route{builder.normal_inputs(4), true, plan.add_value(2), plan.add_value(2)};
    plan.operations.insert(
        plan.operations.end(),
        {Project{stream, {{{matrix}, *prepare.keys}, {{matrix}, *prepare.values}}}, prepare,
         Attend{prepare.queries, prepare.cache, 0.1F, plan.add_value(4 * width)},
         GatedProject{stream, {matrix}, Linear{matrix}, hidden},
         Project{{hidden}, {{{matrix}, stream.value, true}}}, route,
         Experts{stream, route.choices, route.weights, stack, stack, stack, stream.value}});
    return builder.finish(stream.value);
}

class Launches : public ::testing::TestWithParam<bool> {
protected:
    Launches() { device->own_traits.has_extras = GetParam(); }

    std::set<std::string> taken() const { return std::exchange(device->notes.kernels, {}); }

    std::set<std::string> of_a_model(TensorType type, TensorType cache_type) const {
        constexpr std::array steps{1, 2, 5, 8, 9, 16, 17, 33, 49, 65, 97, 300, 1, 4};
        run_case({.type = cache_type, .sequence_lengths = {607}}, whole_layer(type), *backend, steps, true);
        return taken();
    }

    std::shared_ptr<NotingDevice> device = std::make_shared<NotingDevice>();
    std::unique_ptr<Backend> backend = gpu::make_backend(device, 1);
};

TEST_P(Launches, TheCheckRunsEveryKernelThatAModelDoes) {
    for (const auto& all : {operation_cases(), gpu_cases()}) {
        for (const OperationCase& check : all) {
            if (!gpu::has_layout(check.type)) continue;
            const Plan plan = check.build();
            if (can_run_case(plan, *backend)) check_in_steps(check, plan, *backend, *backend);
        }
    }
    const std::set<std::string> checked = taken();
    constexpr std::array caches{TensorType::f32, TensorType::f16, TensorType::q8_0, TensorType::q4_0};
    for (size_t index = 0; index < tensor_types.size(); ++index) {
        if (!gpu::has_layout(tensor_types[index].type)) continue;
        const std::set<std::string> used = of_a_model(tensor_types[index].type, caches[index % 4]);
        EXPECT_GT(used.size(), 10);
        for (const std::string& kernel : used) EXPECT_TRUE(checked.contains(kernel)) << kernel;
    }
}

TEST_P(Launches, TheTrialRunsEveryMatmulOfTheCommonestTypes) {
    EXPECT_THROW(require_agreement_with_reference(*backend), Error);  // nothing was computed
    const std::set<std::string> tried = taken();
    for (const TensorType type :
         {TensorType::q4_k, TensorType::q5_k, TensorType::q6_k, TensorType::q8_0, TensorType::f16}) {
        for (const std::string& kernel : of_a_model(type, TensorType::f16)) {
            const bool embeds = std::stoi(kernel) == static_cast<int>(KernelName::embed);
            EXPECT_TRUE(tried.contains(kernel) || embeds || kernel.ends_with("gated")) << kernel;
        }
    }
}

INSTANTIATE_TEST_SUITE_P(WithExtras, Launches, ::testing::Bool());

TEST(Watchdog, OneLargeMatmulIsCutIntoShortSubmissions) {
    const auto device = std::make_shared<NotingDevice>();
    device->own_traits.work_at_once = 1e7;
    cases::CaseBuilder builder;
    const ValueId output = builder.plan.add_value(4096);
    const MatrixId matrix = builder.plan.matrices.add(builder.random.weights(TensorType::q4_0, {256, 4096}));
    builder.append(Project{{builder.normal_inputs(256)}, {{{matrix}, output}}});
    run_case({.sequence_lengths = {200}}, builder.finish(output), *gpu::make_backend(device, 1), 200, true);
    EXPECT_GT(device->notes.most_work, 5e6);
    EXPECT_LE(device->notes.most_work, 1e7);
}

}  // namespace
}  // namespace taruca
