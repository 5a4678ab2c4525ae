#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "backends/vulkan/allocation.h"
#include "backends/vulkan/pipelines.h"

namespace taruca::vulkan {

class VulkanDevice;

// Room for the arguments of some launches. Every list of commands needs one, so spare ones are kept.
struct ArgumentBlock {
    static constexpr uint32_t slot_bytes = 256;  // no device aligns uniforms more coarsely
    static constexpr uint32_t slots = 256;

    explicit ArgumentBlock(VulkanDevice& device);

    Allocation memory;
    Owned<VkDescriptorPool, vkDestroyDescriptorPool> pool;
    VkDescriptorSet set = VK_NULL_HANDLE;
};

class VulkanDevice final : public gpu::Device {
public:
    explicit VulkanDevice(const ModuleOptions& options);

    const gpu::DeviceTraits& traits() const override { return traits_; }
    uint64_t free_bytes() const override { return physical_.free_bytes(); }
    std::unique_ptr<gpu::Allocation> allocate(uint64_t bytes, gpu::Place place) override;
    std::unique_ptr<gpu::Commands> make_commands() override;

    VkDevice handle() const { return device_.get(); }
    const PhysicalDevice& physical() const { return physical_; }
    gpu::Address anywhere() const { return anywhere_.address; }
    Pipelines& pipelines() { return pipelines_; }

    VkResult submit(VkCommandBuffer commands, VkFence fence);

    // As check(), but a loss is for good: a driver may take further work, though its memory is gone.
    void check_work(VkResult result, std::string_view action);

    // Adds one to the end of `blocks`.
    void lend_block(std::list<ArgumentBlock>& blocks);
    void take_back(std::list<ArgumentBlock>& blocks);

private:
    struct DestroyDevice {
        void operator()(VkDevice device) const { vkDestroyDevice(device, nullptr); }
    };

    Instance instance_;
    PhysicalDevice physical_;
    gpu::DeviceTraits traits_;
    std::unique_ptr<VkDevice_T, DestroyDevice> device_;
    Allocation anywhere_;  // what kernels read in place of an absent array
    Pipelines pipelines_;
    std::atomic<bool> lost_ = false;
    std::mutex mutex_;  // for the two below
    VkQueue queue_ = nullptr;
    std::list<ArgumentBlock> spare_blocks_;
};

}  // namespace taruca::vulkan
