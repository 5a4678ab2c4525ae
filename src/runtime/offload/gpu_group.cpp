#include "runtime/offload/gpu_group.h"

#include <cmath>

#include "base/error.h"
#include "runtime/offload/assignment.h"
#include "runtime/offload/offload_executor.h"

namespace taruca {
namespace {

struct GroupMember {
    std::shared_ptr<const Backend> gpu;
    double usable;  // bytes
    double share;
};

// The last member runs the plan, and hands the earlier layers to a group of the others, as a GPU hands work
// to the CPU.
class GpuGroup final : public Backend {
public:
    GpuGroup(std::vector<GroupMember> members, PlacementOverrides overrides)
        : members_(std::move(members)),
          overrides_(std::move(overrides)),
          memory_(last().device_memory().value()) {
        for (const GroupMember& member : members_) all_shares_ += member.share;
        double bytes = INFINITY;
        for (const GroupMember& member : members_)
            bytes = std::min(bytes, member.usable * all_shares_ / member.share);
        if (!memory_.shared) memory_.free_bytes = static_cast<uint64_t>(bytes);
    }

    std::string description() const override {
        std::string text;
        for (const GroupMember& member : members_)
            text += fmt::format("{}{:.0f}% on {}", text.empty() ? "" : " and ",
                                100 * member.share / all_shares_, member.gpu->description());
        return text;
    }

    // The shares decide the order of a page's bytes.
    BackendFacts facts() const override {
        BackendFacts facts{last().facts().family};
        for (const GroupMember& member : members_)
            facts.variant += fmt::format("{} {};", member.gpu->facts().variant, member.share);
        return facts;
    }

    bool can_run(const Plan& plan, const Operation& operation) const override {
        return std::ranges::all_of(members_,
                                   [&](const GroupMember& one) { return one.gpu->can_run(plan, operation); });
    }

    std::optional<DeviceMemory> device_memory() const override { return memory_; }
    std::optional<Ceilings> measure_ceilings() const override { return last().measure_ceilings(); }

    // What one member has to spare is no use to another, and counts as scratch. So if the total fits the
    // group's budget, with any numbers of pages, each part fits its GPU.
    Footprint footprint(const Plan& plan, const Capacity& capacity) const override {
        const std::vector<Footprint> parts = parts_of(plan, capacity);
        Footprint total{};
        for (const Footprint& part : parts) {
            total.weights += part.weights;
            total.scratch += part.scratch;
            for (const PageKind kind : page_kinds) total.page[kind] += part.page[kind];
        }
        if (memory_.shared || memory_.free_bytes == 0) return total;
        const auto budget = static_cast<double>(device_budget(memory_, overrides_));
        const double all_room = budget - static_cast<double>(total.weights + total.scratch);
        double room = all_room;
        for (size_t index = 0; index < parts.size(); ++index) {
            const Footprint& part = parts[index];
            const double own = budget * members_[index].usable / static_cast<double>(memory_.free_bytes) -
                               static_cast<double>(part.weights + part.scratch);
            if (own < 0) room = std::min(room, own);
            for (const PageKind kind : page_kinds) {
                if (part.page[kind] == 0) continue;
                room = std::min(
                    room, own * static_cast<double>(total.page[kind]) / static_cast<double>(part.page[kind]));
            }
        }
        total.scratch += static_cast<uint64_t>(std::ceil(all_room - room));
        return total;
    }

    std::unique_ptr<Executor> load(const Plan& plan, const Capacity& capacity) const override {
        if (members_.size() == 1) return last().load(plan, capacity);
        return make_offload_executor(division_of(plan), last(), others(), capacity, nullptr);
    }

private:
    const Backend& last() const { return *members_.back().gpu; }
    GpuGroup others() const { return {{members_.begin(), members_.end() - 1}, overrides_}; }

    Division division_of(const Plan& plan) const {
        return divide(plan, last_layers(plan, members_.back().share / all_shares_));
    }

    // By member.
    std::vector<Footprint> parts_of(const Plan& plan, const Capacity& capacity) const {
        if (members_.size() == 1) return {last().footprint(plan, capacity)};
        const Division division = division_of(plan);
        std::vector<Footprint> parts(members_.size() - 1);
        if (!division.detours.empty()) parts = others().parts_of(division.cpu, capacity);
        parts.push_back(last().footprint(division.gpu, capacity));
        return parts;
    }

    std::vector<GroupMember> members_;
    PlacementOverrides overrides_;
    DeviceMemory memory_;
    double all_shares_ = 0;
};

}  // namespace

std::unique_ptr<Backend> make_gpu_group(std::vector<std::unique_ptr<Backend>> gpus,
                                        const ModelOptions& options) {
    // Coarse, so that a little more or less free memory does not move a layer.
    constexpr double share_steps = 32;
    std::vector<GroupMember> members;
    double all_usable = 1;
    const std::vector<double>& given = options.rank_shares;
    for (int index = 0; index < std::ssize(gpus); ++index) {
        if (!gpus[index]) continue;
        // A projector runs on the main GPU alone.
        const uint64_t budget = device_budget(gpus[index]->device_memory().value(), {});
        const uint64_t taken = index == options.device_index ? options.projector_device_bytes : 0;
        members.push_back({std::move(gpus[index]), static_cast<double>(budget - std::min(budget, taken)),
                           index < std::ssize(given) ? given[index] : 0});
        all_usable += members.back().usable;
    }
    for (GroupMember& member : members) {
        if (given.empty()) member.share = std::round(share_steps * member.usable / all_usable);
    }
    std::erase_if(members, [](const GroupMember& member) { return member.share == 0; });
    if (members.empty()) fail(ErrorKind::out_of_memory, "no GPU works and has free memory");
    return std::make_unique<GpuGroup>(std::move(members), options.overrides);
}

}  // namespace taruca
