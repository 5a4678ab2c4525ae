#pragma once

#include <variant>

#include "backends/cuda/launch.h"

namespace taruca::cuda {

struct Copy {
    gpu::Address from;
    gpu::Address to;
    uint64_t bytes;
};

struct TimeMark {};

using Command = std::variant<Launch, Copy, TimeMark>;

// Records commands that run strictly one after another. Launches that may overlap share a grid where they
// can.
class CommandList : public gpu::Commands {
public:
    explicit CommandList(const Card& card) : card_(card) {}

    void copy(const gpu::Region& from, const gpu::Region& to, gpu::Order /*order*/) final {
        if (from.bytes > 0) commands_.emplace_back(Copy{from.address(), to.address(), from.bytes});
    }

    void mark_time() final { commands_.emplace_back(TimeMark{}); }

protected:
    const std::vector<Command>& commands() const { return commands_; }

private:
    void launch_kernel(const gpu::Kernel& kernel, std::span<const std::byte> arguments, int64_t workgroups,
                       gpu::Order order) final {
        const bool may_join = order == gpu::Order::alongside && !commands_.empty();
        Launch* const before = may_join ? std::get_if<Launch>(&commands_.back()) : nullptr;
        if (std::optional<Launch> launch = plan_launch(kernel, arguments, workgroups, before, card_))
            commands_.emplace_back(std::move(*launch));
    }

    Card card_;
    std::vector<Command> commands_;
};

}  // namespace taruca::cuda
