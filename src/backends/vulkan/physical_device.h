#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backends/module.h"
#include "backends/vulkan/api.h"

namespace taruca::vulkan {

struct DestroyInstance {
    void operator()(VkInstance instance) const { vkDestroyInstance(instance, nullptr); }
};
using Instance = std::unique_ptr<VkInstance_T, DestroyInstance>;

Instance make_instance();

// A product of signed bytes that a device's cooperative matrices can do.
struct MatrixShape {
    int outputs;
    int items;
    int depth;
    int subgroup_size;
};

// A device, and what Taruca will use of it.
struct PhysicalDevice {
    VkPhysicalDevice handle;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    uint64_t max_allocation;
    std::vector<const char*> extensions;
    std::string lacks;  // the first thing that the kernels need and it does not have

    uint32_t queue_family;
    uint32_t clock_bits;
    bool reports_budget;
    bool integer_dots;
    std::optional<MatrixShape> matrices;

    bool is_software() const { return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU; }
    bool shares_memory() const {
        constexpr uint32_t apple = 0x106B;
        return is_software() || properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ||
               properties.vendorID == apple;
    }

    // The one for weights.
    uint32_t main_heap() const;
    uint64_t free_bytes() const;
    std::string description() const;
};

// Cards come before integrated GPUs, and larger before smaller. Throws if none will do, and says why.
PhysicalDevice choose_device(VkInstance instance, const ModuleOptions& options);

// Those that could share a model with the best. An integrated GPU would only slow a card down.
int count_devices(const ModuleOptions& options);

// With the features that the kernels use, and one queue.
VkDevice create_device(const PhysicalDevice& physical);

}  // namespace taruca::vulkan
