#pragma once

#include <functional>

#include "backends/gpu/batch_tables.h"
#include "backends/gpu/page_layout.h"
#include "backends/gpu/weights.h"
#include "base/units.h"

// Turns operations into launches of kernels. Scratch memory is reckoned by doing just that for the largest
// batch, so an operation must never take more of it for fewer rows.
namespace taruca::gpu {

struct Step {
    const DeviceTraits& traits;
    const Plan& plan;
    const Weights& weights;
    const PageLayout& layout;
    const BatchTables& tables;
    std::span<const Address> buffers;
    Address scratch;
    Commands* commands = nullptr;
    RowTables rows = tables.all;  // those that are still being computed
    uint64_t scratch_used = 0;    // by the operation at hand

    // Told of each launch's multiply-adds beforehand, it may begin new commands.
    std::function<void(double)> before_work = [](double) {};

    // If set, it gives each piece of scratch memory an allocation of its own.
    std::function<Address(uint64_t bytes)> allocate;

    const Pass* pass = nullptr;
    int operation = 0;                     // the index of the one at hand
    std::vector<HeadArguments> put_off{};  // by a PrepareAttention, for the Attend that follows it

    Address value(std::optional<ValueId> id) const { return id ? buffers[plan.values[*id].buffer] : 0; }

    // Scratch memory, until the operation ends. `most` is what any smaller batch could take in its place.
    Address take_words(int64_t count, int64_t most = 0) {
        const Address address = scratch + scratch_used;
        scratch_used += round_up(4 * std::max(count, most), region_alignment);
        return allocate && count > 0 ? allocate(4 * count) : address;
    }

    NormArguments norm(const std::optional<Norm>& norm) const;

    // Copies `count` columns of each of `lines` lines through the norm, if there is one.
    void copy_columns(int64_t lines, Address source, int source_stride, Address target, int target_stride,
                      int count, const std::optional<Norm>& through = {}) const;
};

constexpr int64_t workgroups_for(int64_t threads) {
    return divide_rounding_up(threads, workgroup_size);
}

// An Exchange is left to the executor.
void record_operation(Step& step, const Pass& pass, int index);

// matmuls.cpp
void record(Step& step, const Project& project);
void record(Step& step, const GatedProject& project);
void record(Step& step, const ProjectHeads& project);
void record(Step& step, const Experts& experts);

// attention.cpp
void record(Step& step, const PrepareAttention& prepare);
void record(Step& step, const Attend& attend);

}  // namespace taruca::gpu
