#include "backends/vulkan/commands.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "base/units.h"

namespace taruca::vulkan {
namespace {

constexpr std::string_view recording = "record the GPU's commands";
constexpr uint32_t marks_per_clock = 256;

constexpr VkPipelineStageFlags computing = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkPipelineStageFlags copying = VK_PIPELINE_STAGE_TRANSFER_BIT;

VkBuffer buffer_of(const gpu::Region& region) {
    return static_cast<const Allocation*>(region.allocation)->buffer();
}

}  // namespace

Commands::Commands(VulkanDevice& device) : device_(device), pool_(device.handle()), fence_(device.handle()) {
    const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                       .queueFamilyIndex = device.physical().queue_family};
    check(vkCreateCommandPool(device.handle(), &pool, nullptr, pool_.out()), recording);
    const VkCommandBufferAllocateInfo buffer{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                             .commandPool = *pool_,
                                             .commandBufferCount = 1};
    check(vkAllocateCommandBuffers(device.handle(), &buffer, &buffer_), recording);
    const VkFenceCreateInfo fence{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    check(vkCreateFence(device.handle(), &fence, nullptr, fence_.out()), recording);
    const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    check(vkBeginCommandBuffer(buffer_, &begin), recording);
}

Commands::~Commands() {
    if (pending_) vkWaitForFences(device_.handle(), 1, &*fence_, VK_TRUE, UINT64_MAX);
    device_.take_back(blocks_);
}

uint32_t Commands::take_slot() {
    const uint32_t offset = slots_++ % ArgumentBlock::slots * ArgumentBlock::slot_bytes;
    if (offset == 0) device_.lend_block(blocks_);
    return offset;
}

void Commands::add_barrier(VkPipelineStageFlags stages, VkAccessFlags accesses) {
    const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                  VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT, accesses};
    vkCmdPipelineBarrier(buffer_, computing | copying, stages, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

// A barrier holds back only one kind of command, so two kinds never overlap.
void Commands::start_command(gpu::Order order, VkPipelineStageFlags stage) {
    assert(!ended_);
    if (std::exchange(last_stage_, stage) == stage && order == gpu::Order::alongside) return;
    add_barrier(stage, stage == computing ? VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT
                                          : VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT);
}

void Commands::launch_kernel(const gpu::Kernel& kernel, std::span<const std::byte> arguments,
                             int64_t workgroups, gpu::Order order) {
    assert(arguments.size() <= ArgumentBlock::slot_bytes && workgroups <= INT32_MAX / 2);
    VkPipeline pipeline = device_.pipelines().get(kernel);
    const uint32_t offset = take_slot();
    const ArgumentBlock& block = blocks_.back();
    std::ranges::copy(arguments, block.memory.mapped + offset);

    start_command(order, computing);
    VkPipelineLayout layout = device_.pipelines().layout();
    const auto count = static_cast<int32_t>(workgroups);
    const int64_t height =
        divide_rounding_up(count, device_.physical().properties.limits.maxComputeWorkGroupCount[0]);
    vkCmdBindPipeline(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdBindDescriptorSets(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &block.set, 1, &offset);
    const PushConstants pushed{device_.anywhere(), count};
    vkCmdPushConstants(buffer_, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof pushed, &pushed);
    vkCmdDispatch(buffer_, divide_rounding_up(count, height), height, 1);
}

void Commands::copy(const gpu::Region& from, const gpu::Region& to, gpu::Order order) {
    assert(from.bytes == to.bytes);
    if (from.bytes == 0) return;
    start_command(order, copying);
    const VkBufferCopy region{from.offset, to.offset, from.bytes};
    vkCmdCopyBuffer(buffer_, buffer_of(from), buffer_of(to), 1, &region);
}

void Commands::mark_time() {
    if (device_.physical().clock_bits == 0) return;
    if (marks_ % marks_per_clock == 0) {
        const VkQueryPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                         .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                         .queryCount = marks_per_clock};
        check(
            vkCreateQueryPool(device_.handle(), &info, nullptr, clocks_.emplace_back(device_.handle()).out()),
            recording);
        vkCmdResetQueryPool(buffer_, *clocks_.back(), 0, marks_per_clock);
    }
    vkCmdWriteTimestamp(buffer_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, *clocks_.back(),
                        marks_++ % marks_per_clock);
}

void Commands::submit() {
    assert(!pending_);
    if (!ended_) {
        const uint32_t offset = take_slot();
        end_mark_ = reinterpret_cast<uint32_t*>(blocks_.back().memory.mapped + offset);
        start_command(gpu::Order::after, copying);
        vkCmdFillBuffer(buffer_, blocks_.back().memory.buffer(), offset, sizeof *end_mark_, 1);
        add_barrier(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
        check(vkEndCommandBuffer(buffer_), recording);
        ended_ = true;
    }
    check(vkResetFences(device_.handle(), 1, &*fence_), recording);
    *end_mark_ = 0;
    const VkResult result = device_.submit(buffer_, *fence_);
    pending_ = result == VK_SUCCESS || result == VK_ERROR_DEVICE_LOST;  // a lost device may still use them
    device_.check_work(result, "give the GPU its work");
    device_.pipelines().save();
}

void Commands::wait() {
    if (!pending_) return;
    // A lost device's fences may be signalled as if the work had been done.
    const VkResult result = vkWaitForFences(device_.handle(), 1, &*fence_, VK_TRUE, UINT64_MAX);
    device_.check_work(result == VK_SUCCESS && *end_mark_ == 0 ? VK_ERROR_DEVICE_LOST : result,
                       "get the GPU's results");
    pending_ = false;
}

std::vector<double> Commands::seconds_between_marks() {
    std::vector<uint64_t> ticks(marks_);
    for (uint32_t first = 0; const auto& clock : clocks_) {
        const uint32_t count = std::min(marks_ - first, marks_per_clock);
        check(
            vkGetQueryPoolResults(device_.handle(), *clock, 0, count, count * sizeof(uint64_t), &ticks[first],
                                  sizeof(uint64_t), VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
            "read the GPU's clock");
        first += count;
    }
    const PhysicalDevice& physical = device_.physical();
    std::vector<double> seconds;
    for (uint32_t mark = 1; mark < marks_; ++mark) {
        const uint64_t elapsed =
            (ticks[mark] - ticks[mark - 1]) & (~uint64_t{0} >> (64 - physical.clock_bits));
        seconds.push_back(static_cast<double>(elapsed) * physical.properties.limits.timestampPeriod * 1e-9);
    }
    return seconds;
}

}  // namespace taruca::vulkan
