// Every kernel, and the grid that each launch gets. nvcc compiles this file for the module, and the host's
// compiler for the tests' emulator.
#include <algorithm>
#include <cassert>

#include "backends/cuda/kernels/attend.h"
#include "backends/cuda/kernels/draws.h"
#include "backends/cuda/kernels/experts.h"
#include "backends/cuda/kernels/matmuls.h"
#include "backends/cuda/kernels/rows.h"
#include "backends/cuda/launch.h"

namespace taruca::cuda {

template <class Arguments, int max_parts>
struct PartsOf {
    std::array<Arguments, max_parts> arguments;
    std::array<int, max_parts> first_blocks;
    int count;
};

template <class Kind>
using Parts = PartsOf<typename Kind::Arguments, Kind::max_parts>;

template <class Kind>
TARUCA_DEVICE void run_block(const Parts<Kind>& parts, int block) {
    if constexpr (!Kind::starts_early) await_earlier_kernel();
    int part = 0;
    TARUCA_UNROLL()
    for (int later = 1; later < Kind::max_parts; ++later) {
        if (later < parts.count && block >= parts.first_blocks[later]) part = later;
    }
    Kind::run(parts.arguments[part], block - parts.first_blocks[part]);
}

#ifdef __CUDACC__
template <class Kind>
__global__ void __launch_bounds__(Kind::threads, Kind::min_blocks)
    entry(const __grid_constant__ Parts<Kind> parts) {
    if constexpr (Kind::uses_wgmma && TARUCA_WGMMA == 0) {
        __trap();
    } else {
        run_block<Kind>(parts, static_cast<int>(blockIdx.x));
    }
}
#else
template <class Kind>
void entry(const void* parts, int block) {
    run_block<Kind>(*static_cast<const Parts<Kind>*>(parts), block);
}
#endif

namespace {

class Planner {
public:
    Planner(const Kernel& kernel, std::span<const std::byte> arguments, int64_t workgroups, Launch* before,
            bool has_wgmma)
        : kernel_(kernel),
          arguments_(arguments),
          workgroups_(workgroups),
          before_(before),
          has_wgmma_(has_wgmma) {}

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
                return as_given<InputsKernel>();
            case KernelName::sort_items:
                return as_given<SortKernel>();
            case KernelName::matmul_few:
            case KernelName::matmul_many:
                return matmul(FusedMatmulArguments{given<MatmulArguments>()});
            case KernelName::fused_matmul:
                return matmul(given<FusedMatmulArguments>());
            case KernelName::sum_slices:
                return sum_slices();
            case KernelName::sum_experts:
                return as_given<SumExpertsKernel>();
            case KernelName::prepare_heads:
            case KernelName::attend:
            case KernelName::fused_attend:
                return for_cache();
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
    template <class Arguments>
    Arguments given() const {
        Arguments arguments;
        assert(arguments_.size() == sizeof arguments);
        std::memcpy(&arguments, arguments_.data(), sizeof arguments);
        return arguments;
    }

    template <class Kind>
    bool can_join() const {
        return before_ != nullptr && before_->entry == reinterpret_cast<const void*>(&entry<Kind>) &&
               before_->parts < Kind::max_parts;
    }

    template <class Kind>
    std::optional<Launch> grid(const typename Kind::Arguments& arguments, int64_t blocks,
                               int shared_bytes = 0) const {
        const auto* const function = reinterpret_cast<const void*>(&entry<Kind>);
        std::optional<Launch> fresh;
        if (!can_join<Kind>())
            fresh = Launch{function, Kind::threads, 0, 0, 0, std::vector<std::byte>(sizeof(Parts<Kind>))};
        Launch& launch = fresh ? *fresh : *before_;
        auto& parts = *reinterpret_cast<Parts<Kind>*>(launch.argument.data());
        parts.arguments[launch.parts] = arguments;
        parts.first_blocks[launch.parts] = launch.blocks;
        parts.count = ++launch.parts;
        assert(launch.blocks + blocks <= std::numeric_limits<int>::max());
        launch.blocks += static_cast<int>(blocks);
        launch.shared_bytes = larger(launch.shared_bytes, shared_bytes);
        return fresh;
    }

    template <class Kind>
    std::optional<Launch> as_given() const {
        return grid<Kind>(given<typename Kind::Arguments>(), workgroups_);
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

    template <class Action>
    std::optional<Launch> with_weights(const Action& action) const {
        return with_type(kernel_.type, [&]<TensorType type>() -> std::optional<Launch> {
            if constexpr (type == TensorType::bf16) {
                return action.template operator()<TensorType::f16>();
            } else if constexpr (has_layout(type)) {
                return action.template operator()<type>();
            } else {
                return std::nullopt;
            }
        });
    }

    std::optional<Launch> embed() const {
        return with_weights([&]<TensorType type>() {
            return grid<EmbedKernel<type>>(given<EmbedArguments>(), 4 * workgroups_);
        });
    }

    MatmulLaunch launch_of(const FusedMatmulArguments& arguments, int block_pairs) const {
        return {arguments, kernel_.size, fused_pairs(arguments), block_pairs, 0, kernel_.type};
    }

    template <TensorType type>
    std::optional<Launch> few(const FusedMatmulArguments& arguments) const {
        using Few = FewKernel<type>;
        // About four for each multiprocessor of the largest cards. Beyond that, longer blocks start less
        // often.
        constexpr int ample_blocks = 512;
        // Two blocks of this size fit a multiprocessor of any card.
        constexpr int half_of_shared = 49 << 10;
        static_assert(Few::shared_bytes({{}, few_fused_items, 0, 0, 3}) <= max_shared_bytes &&
                      Few::shared_bytes({{.prepares = true}, 1, 0, 0, 3}) + max_prepared_bytes <=
                          max_shared_bytes);
        const int64_t tiles = arguments.matmul.tile_count;
        MatmulLaunch launch = launch_of(
            arguments, static_cast<int>(std::clamp<int64_t>(tiles * fused_pairs(arguments) / ample_blocks, 1,
                                                            Few::max_lines / kernel_.size)));
        const auto bytes_with = [&](int stages) {
            launch.stages = stages;
            return Few::shared_bytes(launch);
        };
        const int bytes =
            bytes_with(bytes_with(3) > half_of_shared && bytes_with(2) <= half_of_shared ? 2 : 3);
        const int64_t blocks = tiles * parts_of(launch.pairs, launch.block_pairs);
        const auto beside = [&]<TensorType other>() {
            before_->entry = reinterpret_cast<const void*>(&entry<FewBesideQ6Kernel<other>>);
            return grid<FewBesideQ6Kernel<other>>(launch, blocks, bytes);
        };
        if constexpr (type == TensorType::q6_k) {
            if (can_join<FewKernel<TensorType::q4_k>>())
                return beside.template operator()<TensorType::q4_k>();
            if (can_join<FewKernel<TensorType::q5_k>>())
                return beside.template operator()<TensorType::q5_k>();
        }
        return grid<Few>(launch, blocks, bytes);
    }

    template <class Many>
    std::optional<Launch> many(const FusedMatmulArguments& arguments) const {
        static_assert(Many::shared_bytes({}) <= max_shared_bytes);
        const MatmulLaunch launch = launch_of(arguments, Many::pairs);
        const int64_t blocks = int64_t{arguments.matmul.tile_count} * parts_of(launch.pairs, Many::pairs);
        return grid<Many>(launch, blocks * (arguments.partials != 0 ? fused_slices : 1),
                          Many::shared_bytes(launch));
    }

    std::optional<Launch> matmul(const FusedMatmulArguments& arguments) const {
        return with_weights([&]<TensorType type>() {
            if (kernel_.size <= few_fused_items) return few<type>(arguments);
            if (kernel_.size <= 32) return many<ManyKernel<type, 4>>(arguments);
            if constexpr (suits_warpgroups(type)) {
                if (has_wgmma_) return many<ManyKernel<type, 8, true>>(arguments);
            }
            return many<ManyKernel<type, 8>>(arguments);
        });
    }

    std::optional<Launch> sum_slices() const {
        const MatmulLaunch launch = launch_of(given<FusedMatmulArguments>(), SumSlicesKernel::pairs);
        return grid<SumSlicesKernel>(launch, workgroups_ * parts_of(launch.pairs, launch.block_pairs));
    }

    std::optional<Launch> for_cache() const {
        if (kernel_.type == TensorType::f16) return for_cache<TensorType::f16>();
        if (kernel_.type == TensorType::q8_0) return for_cache<TensorType::q8_0>();
        if (kernel_.type == TensorType::q4_0) return for_cache<TensorType::q4_0>();
        assert(kernel_.type == TensorType::f32);
        return for_cache<TensorType::f32>();
    }

    template <TensorType type>
    std::optional<Launch> for_cache() const {
        if (kernel_.name == KernelName::prepare_heads) {
            const HeadsLaunch launch{given<HeadArguments>(), static_cast<int>(workgroups_)};
            return grid<HeadsKernel<type>>(launch, parts_of(launch.lines, workgroup_warps),
                                           workgroup_warps * head_bytes_of(launch.size));
        }
        if (kernel_.name == KernelName::fused_attend)
            return attend<AttendFewKernel<type>>({given<FusedAttendArguments>()}, 1);
        // Up to here, the largest cards have room for all the other kernel's blocks at once, which end
        // sooner.
        constexpr int ample_teams = 192;
        using Many = AttendManyKernel<type>;
        const AttendLaunch launch{{given<AttendArguments>()}};
        const int teams = smaller(max_shared_bytes / Many::Team::shared_bytes(launch), workgroup_warps);
        if (kernel_.size < Many::Team::max_queries || teams == 0 ||
            (launch.partials != 0 && workgroups_ < ample_teams))
            return attend<AttendFewKernel<type>>(launch, 1);
        std::optional<Launch> many = attend<Many>(launch, teams);
        if (many) many->threads = teams * warp_size;
        return many;
    }

    // The shared layer may have cut a run's queries into blocks of another size.
    template <class Kind>
    std::optional<Launch> attend(AttendLaunch launch, int block_teams) const {
        const int64_t others = workgroups_ / launch.blocks;
        launch.blocks = parts_of(launch.blocks * kernel_.size, Kind::Team::max_queries);
        launch.teams = static_cast<int>(others * launch.blocks);
        launch.block_teams = block_teams;
        return grid<Kind>(launch, parts_of(launch.teams, block_teams),
                          block_teams * Kind::Team::shared_bytes(launch));
    }

    Kernel kernel_;
    std::span<const std::byte> arguments_;
    int64_t workgroups_;
    Launch* before_;
    bool has_wgmma_;
};

}  // namespace

std::optional<Launch> plan_launch(const Kernel& kernel, std::span<const std::byte> arguments,
                                  int64_t workgroups, Launch* before, bool has_wgmma) {
    return Planner(kernel, arguments, workgroups, before, has_wgmma).plan();
}

}  // namespace taruca::cuda
