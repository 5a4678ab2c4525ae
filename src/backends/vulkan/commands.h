#pragma once

#include "backends/vulkan/vulkan_device.h"

namespace taruca::vulkan {

// A command buffer, with a pool of its own so that threads need no lock to record.
class Commands final : public gpu::Commands {
public:
    explicit Commands(VulkanDevice& device);
    ~Commands() override;

    void copy(const gpu::Region& from, const gpu::Region& to, gpu::Order order) override;
    void mark_time() override;
    void submit() override;
    void wait() override;
    std::vector<double> seconds_between_marks() override;

private:
    void launch_kernel(const gpu::Kernel& kernel, std::span<const std::byte> arguments, int64_t workgroups,
                       gpu::Order order) override;
    uint32_t take_slot();  // its offset in the last block
    void add_barrier(VkPipelineStageFlags stages, VkAccessFlags accesses);
    void start_command(gpu::Order order, VkPipelineStageFlags stage);

    VulkanDevice& device_;
    Owned<VkCommandPool, vkDestroyCommandPool> pool_;
    Owned<VkFence, vkDestroyFence> fence_;
    VkCommandBuffer buffer_ = nullptr;
    std::list<ArgumentBlock> blocks_;
    std::list<Owned<VkQueryPool, vkDestroyQueryPool>> clocks_;
    uint32_t* end_mark_ = nullptr;  // which the last command sets
    uint32_t slots_ = 0;
    uint32_t marks_ = 0;
    VkPipelineStageFlags last_stage_ = 0;
    bool ended_ = false;
    bool pending_ = false;
};

}  // namespace taruca::vulkan
