#pragma once

#include "backends/gpu/device.h"
#include "backends/vulkan/physical_device.h"

namespace taruca::vulkan {

// A buffer with memory of its own. Kernels reach it by its address, so no limit on descriptors applies.
class Allocation final : public gpu::Allocation {
public:
    // With `of_arguments`, it is for uniforms, and in the device's own memory if the host can write there.
    Allocation(VkDevice device, const PhysicalDevice& physical, uint64_t size, gpu::Place place,
               bool of_arguments = false);

    VkBuffer buffer() const { return *buffer_; }

private:
    Owned<VkDeviceMemory, vkFreeMemory> memory_;
    Owned<VkBuffer, vkDestroyBuffer> buffer_;
};

}  // namespace taruca::vulkan
