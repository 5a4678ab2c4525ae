#pragma once

#include <cassert>

#include "backends/cuda/kernels/common.h"
#include "backends/cuda/launch.h"
#include "backends/gpu/weight_layout.h"

// The kernels' entry point, and how a launch of the shared layer becomes a grid or a part of one.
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
    if constexpr (!Kind::starts_early) {
        await_earlier_kernel();
        admit_next_kernel();
    }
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

class Planner {
public:
    Planner(const Kernel& kernel, std::span<const std::byte> arguments, int64_t workgroups, Launch* before,
            const Card& card)
        : kernel_(kernel), arguments_(arguments), workgroups_(workgroups), before_(before), card_(card) {}

protected:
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

    Kernel kernel_;
    std::span<const std::byte> arguments_;
    int64_t workgroups_;
    Launch* before_;
    Card card_;
};

}  // namespace taruca::cuda
