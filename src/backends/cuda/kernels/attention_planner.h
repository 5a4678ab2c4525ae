#pragma once

#include "backends/cuda/kernels/attend.h"
#include "backends/cuda/kernels/attend_decode.h"
#include "backends/cuda/kernels/attend_tiles.h"
#include "backends/cuda/kernels/planner.h"

namespace taruca::cuda {

// Chooses the kernel for attention or its heads, which is a matter of speed alone.
class AttentionPlanner : Planner {
public:
    explicit AttentionPlanner(const Planner& planner) : Planner(planner) {}

    std::optional<Launch> for_cache() const {
        if (kernel_.type == TensorType::f16) return for_cache<TensorType::f16>();
        if (kernel_.type == TensorType::q8_0) return for_cache<TensorType::q8_0>();
        if (kernel_.type == TensorType::q4_0) return for_cache<TensorType::q4_0>();
        assert(kernel_.type == TensorType::f32);
        return for_cache<TensorType::f32>();
    }

private:
    template <TensorType type>
    std::optional<Launch> for_cache() const {
        if (kernel_.name == KernelName::prepare_heads) {
            const HeadsLaunch launch{given<HeadArguments>(), static_cast<int>(workgroups_)};
            return grid<HeadsKernel<type>>(launch, parts_of(launch.lines, workgroup_warps),
                                           workgroup_warps * head_bytes_of(launch.size));
        }
        if (kernel_.name == KernelName::fused_attend)
            return attend_few<type>({given<FusedAttendArguments>()});
        // Up to here, the card has room for all the other kernel's blocks at once, which end sooner.
        const int ample_teams = card_.multiprocessors * 3 / 2;
        using Many = AttendManyKernel<type>;
        const AttendLaunch launch{{given<AttendArguments>()}};
        const int teams = smaller(least_shared_bytes / Many::Queries::shared_bytes(launch), workgroup_warps);
        if (kernel_.size < Many::Queries::max_queries || teams == 0 ||
            (launch.partials != 0 && workgroups_ < ample_teams))
            return attend_few<type>(launch);
        if constexpr (type == TensorType::f16) {
            if (suits_tiles(launch, 64)) return attend_tiles<AttendTilesKernel<64>>(launch);
            if (suits_tiles(launch, 128)) return attend_tiles<AttendTilesKernel<128>>(launch);
            if (suits_tiles(launch, 256)) return attend_tiles<AttendTilesKernel<256>>(launch);
        }
        std::optional<Launch> many = attend<Many>(launch, teams);
        if (many) many->threads = teams * warp_size;
        return many;
    }

    template <TensorType type>
    std::optional<Launch> attend_few(const AttendLaunch& launch) const {
        using Small = AttendDecodeKernel<64>;
        using Large = AttendDecodeKernel<128>;
        if (type == TensorType::f16 && Small::suits(launch))
            return attend<Small>(launch, 1, 1, Small::teams_at);
        if (type == TensorType::f16 && Large::suits(launch))
            return attend<Large>(launch, 1, 1, Large::teams_at);
        return attend<AttendFewKernel<type>>(launch, 1);
    }

    template <class Kind>
    std::optional<Launch> attend_tiles(const AttendLaunch& launch) const {
        return attend<Kind>(launch, workgroup_warps, workgroup_warps, Kind::teams_at);
    }

    // The shared layer may have cut a run's queries into blocks of another size. Each run's teams are rounded
    // up to a multiple of `together`.
    template <class Kind>
    std::optional<Launch> attend(AttendLaunch launch, int block_teams, int together = 1,
                                 int other_bytes = 0) const {
        const int64_t others = workgroups_ / launch.blocks;
        launch.blocks =
            parts_of(launch.blocks * kernel_.size, together * Kind::Queries::max_queries) * together;
        launch.teams = static_cast<int>(others * launch.blocks);
        launch.block_teams = block_teams;
        return grid<Kind>(launch, parts_of(launch.teams, block_teams),
                          other_bytes + block_teams * Kind::Queries::shared_bytes(launch));
    }
};

}  // namespace taruca::cuda
