#include "backends/vulkan/physical_device.h"

#include <algorithm>
#include <span>
#include <tuple>

#include "backends/gpu/arguments.h"
#include "backends/vulkan/drivers.h"
#include "backends/vulkan/shaders.h"
#include "base/error.h"
#include "os/machine.h"
#include "os/system.h"

namespace taruca::vulkan {
namespace {

using Extensions = std::vector<VkExtensionProperties>;

bool has(const Extensions& extensions, std::string_view name) {
    return std::ranges::any_of(extensions, [&](const auto& one) { return one.extensionName == name; });
}

// A way around a faulty driver, and for tests to reach the plainer kernels.
bool is_switched_off(std::string_view feature) {
    return environment_variable("TARUCA_VULKAN_WITHOUT").find(feature) != std::string_view::npos;
}

template <class Features>
Features features_of(VkPhysicalDevice device, VkStructureType type) {
    Features features{type};
    VkPhysicalDeviceFeatures2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &features};
    vkGetPhysicalDeviceFeatures2(device, &all);
    return features;
}

template <class Properties>
Properties properties_of(VkPhysicalDevice device, VkStructureType type) {
    // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the driver fills it
    Properties properties{type};
    VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &properties};
    vkGetPhysicalDeviceProperties2(device, &all);
    return properties;
}

VkPhysicalDeviceVulkan12Features features_1_2_of(VkPhysicalDevice device) {
    return features_of<VkPhysicalDeviceVulkan12Features>(
        device, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
}

std::string first_lack(const PhysicalDevice& device) {
    if (device.properties.apiVersion < VK_API_VERSION_1_2) return "Vulkan 1.2";
    // Older ones ignore a specialization constant that sizes an array, and so compute nonsense.
    const auto driver = properties_of<VkPhysicalDeviceDriverProperties>(
        device.handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES);
    if (driver.driverID == VK_DRIVER_ID_MOLTENVK && device.properties.driverVersion < 1'03'00)
        return "MoltenVK 1.3";
    VkPhysicalDeviceFeatures basic;
    vkGetPhysicalDeviceFeatures(device.handle, &basic);
    const auto first = features_of<VkPhysicalDeviceVulkan11Features>(
        device.handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES);
    const auto second = features_1_2_of(device.handle);
    if (!basic.shaderInt64) return "shaderInt64";
    if (!first.storageBuffer16BitAccess) return "storageBuffer16BitAccess";
    if (!second.bufferDeviceAddress) return "bufferDeviceAddress";
    return second.scalarBlockLayout ? "" : "scalarBlockLayout";
}

// A queue that draws nothing leaves the desktop responsive.
void choose_queue(PhysicalDevice& device) {
    const auto families =
        list_of(VkQueueFamilyProperties{}, vkGetPhysicalDeviceQueueFamilyProperties, device.handle);
    const auto best = std::ranges::max_element(families, {}, [](const VkQueueFamilyProperties& family) {
        return std::pair(family.queueFlags & VK_QUEUE_COMPUTE_BIT,
                         ~family.queueFlags & VK_QUEUE_GRAPHICS_BIT);
    });
    if (best == families.end() || (best->queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) {
        device.lacks = "a compute queue";
        return;
    }
    device.queue_family = static_cast<uint32_t>(best - families.begin());
    device.clock_bits = best->timestampValidBits;
}

#ifdef TARUCA_COOPERATIVE_MATRICES
// The kernel must know its subgroups' size, so this is 0 unless the device can be held to one.
int fixed_subgroup_size(VkPhysicalDevice device) {
    const auto features = features_of<VkPhysicalDeviceSubgroupSizeControlFeatures>(
        device, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES);
    const auto sizes = properties_of<VkPhysicalDeviceSubgroupSizeControlProperties>(
        device, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES);
    const bool controlled = features.subgroupSizeControl && features.computeFullSubgroups &&
                            (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
                            sizes.minSubgroupSize * sizes.maxComputeWorkgroupSubgroups >= gpu::workgroup_size;
    return controlled ? static_cast<int>(sizes.minSubgroupSize) : 0;
}

std::optional<MatrixShape> find_matrices(VkInstance instance, const PhysicalDevice& device,
                                         const Extensions& extensions) {
    constexpr uint32_t shared_bytes = 20 << 10;
    if (!has(extensions, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME) ||
        !has(extensions, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME) ||
        device.properties.limits.maxComputeSharedMemorySize < shared_bytes)
        return {};
    const auto features = features_of<VkPhysicalDeviceCooperativeMatrixFeaturesKHR>(
        device.handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
    const auto others = features_1_2_of(device.handle);
    const int subgroup_size = fixed_subgroup_size(device.handle);
    if (!features.cooperativeMatrix || !others.vulkanMemoryModel || !others.vulkanMemoryModelDeviceScope ||
        !others.shaderInt8 || subgroup_size == 0)
        return {};

    const auto list = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
        vkGetInstanceProcAddr(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
    const VkCooperativeMatrixPropertiesKHR blank{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    std::optional<MatrixShape> best;
    for (const auto& one : list_of(blank, list, device.handle)) {
        const MatrixShape shape{static_cast<int>(one.MSize), static_cast<int>(one.NSize),
                                static_cast<int>(one.KSize), subgroup_size};
        const bool of_bytes = one.AType == VK_COMPONENT_TYPE_SINT8_KHR && one.BType == one.AType &&
                              one.CType == VK_COMPONENT_TYPE_SINT32_KHR && one.ResultType == one.CType &&
                              one.saturatingAccumulation == VK_FALSE && one.scope == VK_SCOPE_SUBGROUP_KHR;
        // The smaller tile has 32 items, and 16 sums for each thread.
        const int area = shape.outputs * shape.items;
        const bool fits = 32 % shape.outputs == 0 && 32 % shape.items == 0 && 32 % shape.depth == 0 &&
                          area >= subgroup_size && area <= 16 * subgroup_size;
        if (of_bytes && fits && (!best || area > best->outputs * best->items)) best = shape;
    }
    return best;
}
#else
std::optional<MatrixShape> find_matrices(VkInstance /*instance*/, const PhysicalDevice& /*device*/,
                                         const Extensions& /*extensions*/) {
    return {};
}
#endif

bool is_trusted_with_matrices(const PhysicalDevice& device, const Extensions& extensions) {
    const auto driver = properties_of<VkPhysicalDeviceDriverProperties>(
        device.handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES);
    const bool mixed_dots =
        has(extensions, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME) &&
        properties_of<VkPhysicalDeviceShaderIntegerDotProductProperties>(
            device.handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES)
                .integerDotProduct4x8BitPackedMixedSignednessAccelerated == VK_TRUE;
    return has_sound_matrices(driver.driverID, mixed_dots, device.matrices->subgroup_size);
}

PhysicalDevice examine(VkInstance instance, VkPhysicalDevice handle, bool plain) {
    PhysicalDevice device{.handle = handle};
    vkGetPhysicalDeviceProperties(handle, &device.properties);
    vkGetPhysicalDeviceMemoryProperties(handle, &device.memory);
    device.lacks = first_lack(device);
    choose_queue(device);
    if (!device.lacks.empty()) return device;

    const Extensions extensions =
        list_of(VkExtensionProperties{}, vkEnumerateDeviceExtensionProperties, handle, nullptr);
    const auto take = [&](const char* name) {
        if (has(extensions, name)) device.extensions.push_back(name);
        return has(extensions, name);
    };
    take("VK_KHR_portability_subset");
    device.reports_budget = take(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    device.integer_dots = !plain && !is_switched_off("dots") && !shader_code("matmul_few_dots").empty() &&
                          take(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
    if (!plain && !is_switched_off("matrices")) device.matrices = find_matrices(instance, device, extensions);
    if (device.matrices && !is_trusted_with_matrices(device, extensions)) device.matrices.reset();
    if (device.matrices) {
        take("VK_KHR_cooperative_matrix");
        take(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
    }

    device.max_allocation = properties_of<VkPhysicalDeviceMaintenance3Properties>(
                                handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES)
                                .maxMemoryAllocationSize;
    if (has(extensions, VK_KHR_MAINTENANCE_4_EXTENSION_NAME)) {
        const auto sizes = properties_of<VkPhysicalDeviceMaintenance4Properties>(
            handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES);
        device.max_allocation = std::min(device.max_allocation, sizes.maxBufferSize);
    }
    return device;
}

}  // namespace

Instance make_instance() {
    const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                        .pApplicationName = "Taruca",
                                        .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                              .pApplicationInfo = &application};
    const Extensions offered =
        list_of(VkExtensionProperties{}, vkEnumerateInstanceExtensionProperties, nullptr);
    std::vector<const char*> extensions;
    // Without this, the loader hides drivers such as MoltenVK.
    if (has(offered, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME)) {
        extensions.push_back(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
        info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    }
#ifdef __APPLE__
    // Metal's fast math would drop the infinities that masks rest on.
    const int32_t never = 0;
    const VkLayerSettingEXT fast_math{"MoltenVK", "MVK_CONFIG_FAST_MATH_ENABLED",
                                      VK_LAYER_SETTING_TYPE_INT32_EXT, 1, &never};
    VkLayerSettingsCreateInfoEXT settings{VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT, nullptr, 1,
                                          &fast_math};
    if (has(offered, VK_EXT_LAYER_SETTINGS_EXTENSION_NAME)) {
        extensions.push_back(VK_EXT_LAYER_SETTINGS_EXTENSION_NAME);
        chain(info, settings);
    }
#endif
    info.enabledExtensionCount = static_cast<uint32_t>(extensions.size());
    info.ppEnabledExtensionNames = extensions.data();
    VkInstance instance = nullptr;
    check(vkCreateInstance(&info, nullptr, &instance), "start Vulkan");
    return Instance(instance);
}

uint32_t PhysicalDevice::main_heap() const {
    const std::span heaps(memory.memoryHeaps, memory.memoryHeapCount);
    const auto best = std::ranges::max_element(heaps, {}, [](const VkMemoryHeap& heap) {
        return std::pair(heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT, heap.size);
    });
    return static_cast<uint32_t>(best - heaps.begin());
}

uint64_t PhysicalDevice::free_bytes() const {
    // Its heap is a figure that it does not keep to.
    if (is_software()) return available_memory();
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, &budget};
    if (reports_budget) vkGetPhysicalDeviceMemoryProperties2(handle, &all);
    uint64_t bytes = 0;
    for (uint32_t heap = 0; heap < memory.memoryHeapCount; ++heap) {
        // All of an integrated GPU's heaps are the same memory.
        if (heap != main_heap() && !shares_memory()) continue;
        const uint64_t allowed = reports_budget ? budget.heapBudget[heap] : memory.memoryHeaps[heap].size;
        bytes += allowed - std::min(allowed, budget.heapUsage[heap]);
    }
    return bytes;
}

std::string PhysicalDevice::description() const {
    return fmt::format("vulkan ({}{}{})", properties.deviceName, integer_dots ? ", integer dot products" : "",
                       matrices ? ", cooperative matrices" : "");
}

namespace {

std::vector<PhysicalDevice> usable_devices(VkInstance instance, const ModuleOptions& options) {
    std::vector<PhysicalDevice> usable;
    std::string reasons;
    for (VkPhysicalDevice handle : list_of(VkPhysicalDevice{}, vkEnumeratePhysicalDevices, instance)) {
        PhysicalDevice device = examine(instance, handle, options.plain);
        if (!device.lacks.empty()) {
            reasons += fmt::format("{} lacks {}; ", device.properties.deviceName, device.lacks);
        } else if (device.is_software() && !options.software_too) {
            reasons += fmt::format("{} only imitates one; ", device.properties.deviceName);
        } else {
            usable.push_back(std::move(device));
        }
    }
    if (usable.empty()) {
        fail("Vulkan has no usable GPU: {}install or update your GPU's driver, or use --device cpu", reasons);
    }
    std::ranges::stable_sort(usable, std::greater(), [](const PhysicalDevice& device) {
        return std::tuple(!device.is_software(), !device.shares_memory(),
                          device.memory.memoryHeaps[device.main_heap()].size);
    });
    if (!usable.front().is_software())
        std::erase_if(usable, [](const PhysicalDevice& device) { return device.is_software(); });
    return usable;
}

}  // namespace

int count_devices(const ModuleOptions& options) {
    const Instance instance = make_instance();
    const std::vector<PhysicalDevice> usable = usable_devices(instance.get(), options);
    return static_cast<int>(
        std::ranges::count(usable, usable.front().shares_memory(), &PhysicalDevice::shares_memory));
}

PhysicalDevice choose_device(VkInstance instance, const ModuleOptions& options) {
    const std::vector<PhysicalDevice> usable = usable_devices(instance, options);
    return usable[options.choose_among(usable.size())];
}

VkDevice create_device(const PhysicalDevice& physical) {
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                        .queueFamilyIndex = physical.queue_family,
                                        .queueCount = 1,
                                        .pQueuePriorities = &priority};
    const VkPhysicalDeviceFeatures basic{.shaderInt64 = VK_TRUE};
    VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                            .queueCreateInfoCount = 1,
                            .pQueueCreateInfos = &queue,
                            .enabledExtensionCount = static_cast<uint32_t>(physical.extensions.size()),
                            .ppEnabledExtensionNames = physical.extensions.data(),
                            .pEnabledFeatures = &basic};
    VkPhysicalDeviceVulkan11Features first{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                           .storageBuffer16BitAccess = VK_TRUE};
    VkPhysicalDeviceVulkan12Features second{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                            .scalarBlockLayout = VK_TRUE,
                                            .bufferDeviceAddress = VK_TRUE};
    chain(info, first);
    chain(info, second);
    VkPhysicalDeviceShaderIntegerDotProductFeatures dots{
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES,
        .shaderIntegerDotProduct = VK_TRUE};
    if (physical.integer_dots) chain(info, dots);
#ifdef TARUCA_COOPERATIVE_MATRICES
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,
        .cooperativeMatrix = VK_TRUE};
    VkPhysicalDeviceSubgroupSizeControlFeatures sizes{
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,
        .subgroupSizeControl = VK_TRUE,
        .computeFullSubgroups = VK_TRUE};
    if (physical.matrices) {
        second.shaderInt8 = second.vulkanMemoryModel = second.vulkanMemoryModelDeviceScope = VK_TRUE;
        chain(info, matrices);
        chain(info, sizes);
    }
#endif
    VkDevice device = nullptr;
    check(vkCreateDevice(physical.handle, &info, nullptr, &device),
          fmt::format("open {}", physical.properties.deviceName));
    return device;
}

}  // namespace taruca::vulkan
