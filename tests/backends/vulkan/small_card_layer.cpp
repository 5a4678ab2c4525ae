// A Vulkan layer that makes any device a separate card with the smallest limits, for tests. It lies below the
// validation layer, which then holds Taruca to those limits. These variables add faults:
//     CARD_MEMORY         allocations fail beyond this many bytes in all
//     CARD_SUBMISSIONS    the device is lost after this many
//     CARD_LOSS           how that shows: 0 in submitting, 1 in waiting, or 2 not at all, with one dropped
//     CARD_HEAP           the bytes that it has
//     CARD_SHARED_MEMORY  less than Vulkan promises, to show that validation is awake
#include <vulkan/vk_layer.h>
#include <vulkan/vulkan.h>

#include <atomic>
#include <cstdlib>
#include <string_view>

namespace {

// A test's instances and devices all have the same layers and driver below.
VkInstance the_instance;
PFN_vkGetInstanceProcAddr next_instance_address;
PFN_vkGetDeviceProcAddr next_device_address;
PFN_vkGetPhysicalDeviceProperties next_properties;
PFN_vkGetPhysicalDeviceProperties2 next_properties_2;
PFN_vkGetPhysicalDeviceMemoryProperties next_memory;
PFN_vkAllocateMemory next_allocate;
PFN_vkQueueSubmit next_submit;
PFN_vkWaitForFences next_wait;
std::atomic<uint64_t> allocated;
std::atomic<uint64_t> submissions;

uint64_t setting(const char* name, uint64_t otherwise) {
    const char* text = std::getenv(name);
    return text != nullptr ? std::strtoull(text, nullptr, 10) : otherwise;
}

void shrink(VkPhysicalDeviceProperties& properties) {
    properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    VkPhysicalDeviceLimits& limits = properties.limits;
    limits.maxComputeSharedMemorySize = setting("CARD_SHARED_MEMORY", 16384);
    limits.maxComputeWorkGroupInvocations = limits.maxComputeWorkGroupSize[0] = 128;
    limits.maxComputeWorkGroupCount[0] = 13;  // far below any real one, so that small launches fold too
    limits.minUniformBufferOffsetAlignment = limits.minStorageBufferOffsetAlignment = 256;
    limits.maxUniformBufferRange = 16384;
}

void get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
    next_properties(device, properties);
    shrink(*properties);
}

void get_properties_2(VkPhysicalDevice device, VkPhysicalDeviceProperties2* properties) {
    next_properties_2(device, properties);
    shrink(properties->properties);
    for (auto* link = static_cast<VkBaseOutStructure*>(properties->pNext); link != nullptr;
         link = link->pNext) {
        if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES)
            reinterpret_cast<VkPhysicalDeviceMaintenance3Properties*>(link)->maxMemoryAllocationSize = 20
                                                                                                       << 20;
    }
}

void get_memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties* memory) {
    next_memory(device, memory);
    memory->memoryHeaps[0].size = setting("CARD_HEAP", memory->memoryHeaps[0].size);
}

void get_memory_2(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2* memory) {
    get_memory(device, &memory->memoryProperties);
    if (auto* budget = static_cast<VkPhysicalDeviceMemoryBudgetPropertiesEXT*>(memory->pNext))
        budget->heapBudget[0] = memory->memoryProperties.memoryHeaps[0].size;
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* callbacks,
                  VkDeviceMemory* memory) {
    allocated += info->allocationSize;
    if (allocated > setting("CARD_MEMORY", UINT64_MAX)) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    return next_allocate(device, info, callbacks, memory);
}

VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* infos, VkFence fence) {
    const uint64_t earlier = submissions++;
    const uint64_t limit = setting("CARD_SUBMISSIONS", UINT64_MAX);
    const bool dropped = earlier == limit && setting("CARD_LOSS", 0) == 2;
    const VkResult result = next_submit(queue, dropped ? 0 : count, infos, fence);
    return earlier >= limit && setting("CARD_LOSS", 0) == 0 ? VK_ERROR_DEVICE_LOST : result;
}

VkResult wait(VkDevice device, uint32_t count, const VkFence* fences, VkBool32 all, uint64_t timeout) {
    const VkResult result = next_wait(device, count, fences, all, timeout);
    const bool lost = submissions > setting("CARD_SUBMISSIONS", UINT64_MAX);
    return lost && setting("CARD_LOSS", 0) == 1 ? VK_ERROR_DEVICE_LOST : result;
}

// The loader passes the layers below in the creation's chain. Each layer takes its own link off.
template <class Info>
auto* take_link(const void* chain, VkStructureType type) {
    const auto at = [](const void* link) { return const_cast<Info*>(static_cast<const Info*>(link)); };
    Info* info = at(chain);
    while (info->sType != type || info->function != VK_LAYER_LINK_INFO) info = at(info->pNext);
    auto* link = info->u.pLayerInfo;
    info->u.pLayerInfo = link->pNext;
    return link;
}

template <class Function>
Function as(PFN_vkVoidFunction function) {
    return reinterpret_cast<Function>(function);
}

VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* callbacks,
                         VkInstance* instance) {
    next_instance_address =
        take_link<VkLayerInstanceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO)
            ->pfnNextGetInstanceProcAddr;
    const VkResult result = as<PFN_vkCreateInstance>(next_instance_address(nullptr, "vkCreateInstance"))(
        info, callbacks, instance);
    if (result != VK_SUCCESS) return result;
    the_instance = *instance;
    next_properties = as<PFN_vkGetPhysicalDeviceProperties>(
        next_instance_address(*instance, "vkGetPhysicalDeviceProperties"));
    next_properties_2 = as<PFN_vkGetPhysicalDeviceProperties2>(
        next_instance_address(*instance, "vkGetPhysicalDeviceProperties2"));
    next_memory = as<PFN_vkGetPhysicalDeviceMemoryProperties>(
        next_instance_address(*instance, "vkGetPhysicalDeviceMemoryProperties"));
    return result;
}

VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* info,
                       const VkAllocationCallbacks* callbacks, VkDevice* device) {
    next_device_address =
        take_link<VkLayerDeviceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO)
            ->pfnNextGetDeviceProcAddr;
    const VkResult result = as<PFN_vkCreateDevice>(next_instance_address(the_instance, "vkCreateDevice"))(
        physical, info, callbacks, device);
    if (result != VK_SUCCESS) return result;
    next_allocate = as<PFN_vkAllocateMemory>(next_device_address(*device, "vkAllocateMemory"));
    next_submit = as<PFN_vkQueueSubmit>(next_device_address(*device, "vkQueueSubmit"));
    next_wait = as<PFN_vkWaitForFences>(next_device_address(*device, "vkWaitForFences"));
    return result;
}

PFN_vkVoidFunction erased(auto* function) {
    return reinterpret_cast<PFN_vkVoidFunction>(function);
}

}  // namespace

extern "C" PFN_vkVoidFunction device_address(VkDevice device, const char* text) {
    const std::string_view name = text;
    if (name == "vkGetDeviceProcAddr") return erased(device_address);
    if (name == "vkAllocateMemory") return erased(allocate);
    if (name == "vkQueueSubmit") return erased(submit);
    if (name == "vkWaitForFences") return erased(wait);
    return next_device_address(device, text);
}

extern "C" PFN_vkVoidFunction instance_address(VkInstance instance, const char* text) {
    const std::string_view name = text;
    if (name == "vkGetInstanceProcAddr") return erased(instance_address);
    if (name == "vkGetDeviceProcAddr") return erased(device_address);
    if (name == "vkCreateInstance") return erased(create_instance);
    if (name == "vkCreateDevice") return erased(create_device);
    if (name == "vkGetPhysicalDeviceProperties") return erased(get_properties);
    if (name == "vkGetPhysicalDeviceProperties2") return erased(get_properties_2);
    if (name == "vkGetPhysicalDeviceMemoryProperties") return erased(get_memory);
    if (name == "vkGetPhysicalDeviceMemoryProperties2") return erased(get_memory_2);
    return next_instance_address != nullptr ? next_instance_address(instance, text) : nullptr;
}
