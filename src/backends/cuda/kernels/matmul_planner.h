#pragma once

#include "backends/cuda/kernels/few_matmul.h"
#include "backends/cuda/kernels/planner.h"
#include "backends/cuda/kernels/wide_matmul.h"

namespace taruca::cuda {

// Chooses a matmul's kernel and tiles, which is a matter of speed alone.
class MatmulPlanner : Planner {
public:
    explicit MatmulPlanner(const Planner& planner) : Planner(planner) {}

    std::optional<Launch> matmul(const FusedMatmulArguments& arguments) const {
        return with_weights([&]<TensorType type>() {
            if (kernel_.size <= few_fused_items) return few<type>(arguments);
            const MatmulLaunch launch = launch_of(arguments, ManyBlock::pairs);
            if (kernel_.size <= 32) return many<ManyKernel<type, 4>>(launch);
            const std::optional<MatmulLaunch> longer = with_long_tiles(launch);
            if constexpr (suits_warpgroups(type)) {
                if (card_.has_wgmma)
                    return longer ? wide<LongWideKernel, type>(*longer) : wide<ShortWideKernel, type>(launch);
            }
            // Reading 16-bit weights from the cache again for each tile takes longer than multiplying them.
            if constexpr (type == TensorType::f16) {
                if (longer) return many<ManyKernel<type, 16>>(*longer);
            }
            static_assert(UsualManyKernel<type>::shared_bytes <= least_shared_bytes);
            return matmul_grid<UsualManyKernel, type>(launch, many_blocks(launch),
                                                      UsualManyKernel<type>::shared_bytes);
        });
    }

    std::optional<Launch> sum_slices() const {
        const MatmulLaunch launch = launch_of(given<FusedMatmulArguments>(), SumSlicesKernel::pairs);
        return grid<SumSlicesKernel>(launch, workgroups_ * parts_of(launch.pairs, launch.block_pairs));
    }

private:
    MatmulLaunch launch_of(const FusedMatmulArguments& arguments, int block_pairs) const {
        return {arguments,   kernel_.size, fused_pairs(arguments),
                block_pairs, kernel_.type, ending_of(arguments)};
    }

    // `Kind<type>` gives the kernel for a type.
    template <template <TensorType> class Kind, TensorType type>
    std::optional<Launch> matmul_grid(const MatmulLaunch& launch, int64_t blocks, int shared_bytes) const {
        const auto beside = [&]<TensorType other>() {
            using Both = BesideQ6Kernel<Kind<other>, Kind<type>>;
            before_->entry = reinterpret_cast<const void*>(&entry<Both>);
            return grid<Both>(launch, blocks, shared_bytes);
        };
        if constexpr (type == TensorType::q6_k) {
            if (can_join<Kind<TensorType::q4_k>>()) return beside.template operator()<TensorType::q4_k>();
            if (can_join<Kind<TensorType::q5_k>>()) return beside.template operator()<TensorType::q5_k>();
        }
        return grid<Kind<type>>(launch, blocks, shared_bytes);
    }

    template <TensorType type>
    std::optional<Launch> few(const FusedMatmulArguments& arguments) const {
        using Few = FewKernel<type>;
        const MatmulLaunch launch = Few::planned(launch_of(arguments, 0), card_);
        return matmul_grid<FewKernel, type>(
            launch, int64_t{arguments.matmul.tile_count} * parts_of(launch.pairs, launch.block_pairs),
            Few::shared_bytes(launch));
    }

    static int64_t many_blocks(const MatmulLaunch& launch) {
        return int64_t{launch.matmul.tile_count} * parts_of(launch.pairs, ManyBlock::pairs) *
               (launch.partials != 0 ? fused_slices : 1);
    }

    template <class Many>
    std::optional<Launch> many(const MatmulLaunch& launch) const {
        static_assert(Many::shared_bytes <= least_shared_bytes);
        return grid<Many>(launch, many_blocks(launch), Many::shared_bytes);
    }

    template <TensorType type>
    using UsualManyKernel = ManyKernel<type, 8>;
    template <TensorType type>
    using ShortWideKernel = WideKernel<type, 1>;
    template <TensorType type>
    using LongWideKernel = WideKernel<type, 2>;

    // Tiles of 128 rows take about 1.6 times as long as those of 64, so they pay unless they leave
    // multiprocessors idle. Experts' tiles are as they were sorted.
    std::optional<MatmulLaunch> with_long_tiles(MatmulLaunch launch) const {
        MatmulArguments& matmul = launch.matmul;
        const auto waves = [&] {
            return parts_of(
                matmul.tile_count * parts_of(launch.pairs + launch.pairs_beside, ManyBlock::pairs),
                card_.multiprocessors);
        };
        const int short_waves = waves();
        launch.tile_size *= 2;
        matmul.tile_count = parts_of(matmul.row_count, launch.tile_size) * matmul.items_per_row;
        if (matmul.tiles != 0 || launch.partials != 0 || 16 * waves() > 10 * short_waves) return std::nullopt;
        return launch;
    }

    template <template <TensorType> class Kind, TensorType type>
    std::optional<Launch> wide(const MatmulLaunch& launch) const {
        static_assert(Kind<type>::shared_bytes <= hopper_shared_bytes);
        return matmul_grid<Kind, type>(launch, many_blocks(launch), Kind<type>::shared_bytes);
    }
};

}  // namespace taruca::cuda
