// Every kernel, and the grid that each launch gets. nvcc compiles this file for the module, and the host's
// compiler for the tests' emulator.
#include "backends/cuda/kernels/attention_planner.h"
#include "backends/cuda/kernels/draws.h"
#include "backends/cuda/kernels/experts.h"
#include "backends/cuda/kernels/matmul_planner.h"
#include "backends/cuda/kernels/rows.h"

namespace taruca::cuda {

namespace {

class AnyPlanner : Planner {
public:
    explicit AnyPlanner(const Planner& planner) : Planner(planner) {}

    std::optional<Launch> plan() const {
        switch (kernel_.name) {
            case KernelName::combine:
                return as_given<CombineKernel>();
            case KernelName::keep_rows:
                return as_given<KeepRowsKernel>();
            case KernelName::convolve:
                return convolve();
            case KernelName::scan:
                return scan();
            case KernelName::route:
                return route();
            case KernelName::embed:
                return embed();
            case KernelName::inputs:
                return inputs();
            case KernelName::sort_items:
                return as_given<SortKernel>();
            case KernelName::matmul_few:
            case KernelName::matmul_many:
                return MatmulPlanner(*this).matmul(FusedMatmulArguments{given<MatmulArguments>()});
            case KernelName::fused_matmul:
                return MatmulPlanner(*this).matmul(given<FusedMatmulArguments>());
            case KernelName::sum_slices:
                return MatmulPlanner(*this).sum_slices();
            case KernelName::sum_experts:
                return as_given<SumExpertsKernel>();
            case KernelName::prepare_heads:
            case KernelName::attend:
            case KernelName::fused_attend:
                return AttentionPlanner(*this).for_cache();
            case KernelName::merge:
                return as_given<MergeKernel>();
            case KernelName::draw:
                return as_given<GreedyKernel>();
            case KernelName::sample:
                return as_given<SampleKernel>();
        }
        __builtin_unreachable();
    }

private:
    std::optional<Launch> inputs() const {
        const auto arguments = given<InputArguments>();
        const int64_t items = workgroups_ / parts_of(arguments.width, 16 * workgroup_size);
        const int64_t blocks = items * parts_of(arguments.width, InputsKernel<true>::span);
        return is_in_quads(arguments) ? grid<InputsKernel<true>>(arguments, blocks)
                                      : grid<InputsKernel<false>>(arguments, blocks);
    }

    std::optional<Launch> convolve() const {
        const ConvolveLaunch launch{given<ConvolveArguments>(), kernel_.size};
        return launch.taps <= 4 ? grid<ConvolveKernel<4>>(launch, workgroups_)
                                : grid<ConvolveKernel<32>>(launch, workgroups_);
    }

    std::optional<Launch> scan() const {
        const ScanLaunch launch{given<ScanArguments>(), kernel_.size};
        if (launch.key_size <= 32) return grid<ScanKernel<32>>(launch, workgroups_);
        if (launch.key_size <= 128) return grid<ScanKernel<128>>(launch, workgroups_);
        return grid<ScanKernel<512>>(launch, workgroups_);
    }

    std::optional<Launch> route() const {
        const int experts = given<RouteArguments>().experts;
        if (experts <= 128) return as_given<RouteKernel<128>>();
        return experts <= 512 ? as_given<RouteKernel<512>>() : as_given<RouteKernel<max_experts>>();
    }

    std::optional<Launch> embed() const {
        return with_weights([&]<TensorType type>() {
            return grid<EmbedKernel<type>>(given<EmbedArguments>(), 4 * workgroups_);
        });
    }
};

}  // namespace

std::optional<Launch> plan_launch(const Kernel& kernel, std::span<const std::byte> arguments,
                                  int64_t workgroups, Launch* before, const Card& card) {
    return AnyPlanner({kernel, arguments, workgroups, before, card}).plan();
}

}  // namespace taruca::cuda
