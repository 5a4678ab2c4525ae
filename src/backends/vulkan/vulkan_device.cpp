#include "backends/vulkan/vulkan_device.h"

#include "backends/gpu/gpu_backend.h"
#include "backends/vulkan/commands.h"

namespace taruca::vulkan {

static_assert(sizeof(gpu::Tile) == 12 && sizeof(gpu::DrawEntry) == 40, "the shaders count on these");

ArgumentBlock::ArgumentBlock(VulkanDevice& device)
    : memory(device.handle(), device.physical(), uint64_t{slots} * slot_bytes, gpu::Place::upload, true),
      pool(device.handle()) {
    constexpr std::string_view action = "make room for the GPU's commands";
    const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
    const VkDescriptorPoolCreateInfo pool_info{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                               .maxSets = 1,
                                               .poolSizeCount = 1,
                                               .pPoolSizes = &size};
    check(vkCreateDescriptorPool(device.handle(), &pool_info, nullptr, pool.out()), action);
    VkDescriptorSetLayout layout = device.pipelines().set_layout();
    const VkDescriptorSetAllocateInfo set_info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr, *pool,
                                               1, &layout};
    check(vkAllocateDescriptorSets(device.handle(), &set_info, &set), action);
    const VkDescriptorBufferInfo slot{memory.buffer(), 0, slot_bytes};
    const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                     .dstSet = set,
                                     .descriptorCount = 1,
                                     .descriptorType = size.type,
                                     .pBufferInfo = &slot};
    vkUpdateDescriptorSets(device.handle(), 1, &write, 0, nullptr);
}

VulkanDevice::VulkanDevice(const ModuleOptions& options)
    : instance_(make_instance()),
      physical_(choose_device(instance_.get(), options)),
      traits_{.description = physical_.description(),
              .max_allocation = physical_.max_allocation,
              .shares_memory = physical_.shares_memory(),
              .family = "vulkan",
              .variant = fingerprint_of_kernels(physical_)},
      device_(create_device(physical_)),
      anywhere_(handle(), physical_, 256, gpu::Place::device),
      pipelines_(handle(), physical_) {
    if (options.checking) traits_.prepare_for_checks();
    vkGetDeviceQueue(handle(), physical_.queue_family, 0, &queue_);
}

std::unique_ptr<gpu::Allocation> VulkanDevice::allocate(uint64_t bytes, gpu::Place place) {
    return std::make_unique<Allocation>(handle(), physical_, bytes, place);
}

std::unique_ptr<gpu::Commands> VulkanDevice::make_commands() {
    return std::make_unique<Commands>(*this);
}

VkResult VulkanDevice::submit(VkCommandBuffer commands, VkFence fence) {
    const VkSubmitInfo info{
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
    const std::scoped_lock lock(mutex_);
    return vkQueueSubmit(queue_, 1, &info, fence);
}

void VulkanDevice::check_work(VkResult result, std::string_view action) {
    if (result == VK_ERROR_DEVICE_LOST) lost_ = true;
    check(lost_ ? VK_ERROR_DEVICE_LOST : result, action);
}

void VulkanDevice::lend_block(std::list<ArgumentBlock>& blocks) {
    const std::scoped_lock lock(mutex_);
    if (spare_blocks_.empty()) spare_blocks_.emplace_back(*this);
    blocks.splice(blocks.end(), spare_blocks_, spare_blocks_.begin());
}

void VulkanDevice::take_back(std::list<ArgumentBlock>& blocks) {
    const std::scoped_lock lock(mutex_);
    spare_blocks_.splice(spare_blocks_.begin(), blocks);
}

}  // namespace taruca::vulkan

extern "C" const taruca::Module taruca_module{taruca::Module::current_version,
                                              [](const taruca::ModuleOptions& options) {
                                                  return taruca::gpu::make_backend(
                                                      std::make_shared<taruca::vulkan::VulkanDevice>(options),
                                                      options.threads);
                                              },
                                              taruca::vulkan::count_devices};
