#include "backends/vulkan/pipelines.h"

#include <bit>
#include <utility>

#include "backends/gpu/weight_layout.h"
#include "backends/vulkan/shaders.h"
#include "base/error.h"
#include "os/cache_folder.h"
#include "os/file.h"
#include "os/system.h"

namespace taruca::vulkan {
namespace {

using gpu::KernelName;

// In KernelName's order.
constexpr auto shader_names = std::to_array<std::string_view>(
    {"combine", "keep_rows", "convolve", "scan", "route", "embed", "inputs", "sort_items", "matmul_few",
     "matmul_many", "sum_experts", "prepare_heads", "attend", "merge", "draw"});

// Constants 1 to 19, as shaders/weights.glsl numbers them.
std::vector<int32_t> weight_constants(TensorType type) {
    const gpu::Planes planes = gpu::planes_of(type);
    if (!is_quantized(type)) return {type == TensorType::f32 ? 0 : 1, planes.codes};
    const Scheme scheme = scheme_of(type);
    const auto levels =
        std::bit_cast<std::array<int32_t, 4>>(scheme.levels != nullptr ? *scheme.levels : Levels{});
    return {2,
            planes.codes,
            planes.high_codes,
            planes.indices,
            planes.high_indices,
            planes.sub_scales,
            planes.scales,
            std::max(scheme.block_values / 32, 1),
            scheme.sub_block_values == 16,
            scheme.has_zero_points ? 2 : static_cast<int32_t>(scheme.has_offset),
            static_cast<int32_t>(scheme.scale_format),
            std::bit_cast<int32_t>(scheme.unit),
            scheme.sub_scale_step,
            scheme.sub_scale_base,
            scheme.zero,
            levels[0],
            levels[1],
            levels[2],
            levels[3]};
}

struct Variant {
    std::string shader;
    std::vector<int32_t> constants;  // by constant_id
    uint32_t subgroup_size = 0;      // if it needs one
};

Variant variant_of(const gpu::Kernel& kernel, const PhysicalDevice& physical) {
    Variant variant{std::string(shader_names.at(static_cast<size_t>(kernel.name))), {kernel.size}};
    const bool is_matmul = kernel.name == KernelName::matmul_few || kernel.name == KernelName::matmul_many;
    if (!is_matmul && kernel.name != KernelName::embed) {
        variant.constants.push_back(static_cast<int32_t>(kernel.type));
        return variant;
    }
    std::ranges::copy(weight_constants(kernel.type), std::back_inserter(variant.constants));
    if (!is_matmul || !is_quantized(kernel.type)) return variant;
    const std::optional<MatrixShape>& shape = physical.matrices;
    if (kernel.name == KernelName::matmul_many && shape &&
        shape->depth <= scheme_of(kernel.type).sub_block_values) {
        variant.shader = "matmul_matrices";
        variant.constants.insert(variant.constants.end(),
                                 {shape->outputs, shape->items, shape->depth, shape->subgroup_size});
        variant.subgroup_size = shape->subgroup_size;
    } else if (physical.integer_dots) {
        variant.shader += "_dots";
    }
    return variant;
}

// Empty if the user has no cache folder. The driver checks its own version, in the data's header.
std::filesystem::path cache_path(const VkPhysicalDeviceProperties& properties) {
    const std::filesystem::path folder = cache_folder();
    if (folder.empty()) return {};
    return folder / fmt::format("vulkan-{:04x}-{:04x}.cache", properties.vendorID, properties.deviceID);
}

// The file's first line. Drivers trust what follows, so a damaged file must not reach them.
std::string heading_of(std::string_view data) {
    return fmt::format("taruca pipelines 1 {:016x}\n", std::hash<std::string_view>()(data));
}

std::string read_cache(const std::filesystem::path& path) {
    // Kernels of earlier versions pile up, so a large file starts afresh.
    constexpr uint64_t max_bytes = 64 << 20;
    try {
        if (!present(path) || InputFile(path).size() > max_bytes) return {};
        const std::string file = read_file(path);
        std::string data = file.substr(file.find('\n') + 1);
        return file.starts_with(heading_of(data)) ? data : std::string();
    } catch (const Error&) {
        return {};
    }
}

bool write_cache(const std::filesystem::path& path, std::string_view data) {
    try {
        std::filesystem::create_directories(path.parent_path());
        OutputFile file(path);
        file.write(heading_of(data));
        file.write(data);
        file.commit();
        return true;
    } catch (const std::runtime_error&) {
        return false;
    }
}

}  // namespace

std::string fingerprint_of_kernels(const PhysicalDevice& physical) {
    std::string all;
    const auto add = [&](std::string_view name) {
        const std::span<const uint32_t> code = shader_code(name);
        all.append(reinterpret_cast<const char*>(code.data()), code.size_bytes());
    };
    std::ranges::for_each(shader_names, add);
    if (physical.matrices) add("matmul_matrices");
    const VkPhysicalDeviceProperties& card = physical.properties;
    return fmt::format("{:x} {:x} {:x} {:x}", card.vendorID, card.deviceID, card.driverVersion,
                       std::hash<std::string>()(all));
}

Pipelines::Pipelines(VkDevice device, const PhysicalDevice& physical)
    : device_(device),
      physical_(physical),
      path_(cache_path(physical.properties)),
      set_layout_(device),
      layout_(device),
      cache_(device) {
    constexpr std::string_view action = "prepare the GPU's kernels";
    const VkDescriptorSetLayoutBinding binding{0, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1,
                                               VK_SHADER_STAGE_COMPUTE_BIT};
    const VkDescriptorSetLayoutCreateInfo set{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                              .bindingCount = 1,
                                              .pBindings = &binding};
    check(vkCreateDescriptorSetLayout(device, &set, nullptr, set_layout_.out()), action);
    const VkPushConstantRange pushed{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(PushConstants)};
    const VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                            .setLayoutCount = 1,
                                            .pSetLayouts = &*set_layout_,
                                            .pushConstantRangeCount = 1,
                                            .pPushConstantRanges = &pushed};
    check(vkCreatePipelineLayout(device, &layout, nullptr, layout_.out()), action);
    const std::string data = read_cache(path_);
    const VkPipelineCacheCreateInfo cache{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                          .initialDataSize = data.size(),
                                          .pInitialData = data.data()};
    check(vkCreatePipelineCache(device, &cache, nullptr, cache_.out()), action);
    saved_bytes_ = data.size();
}

VkPipeline Pipelines::get(const gpu::Kernel& kernel) {
    const std::scoped_lock lock(mutex_);
    auto& pipeline = pipelines_.try_emplace(kernel, device_).first->second;
    if (*pipeline == VK_NULL_HANDLE) {
        compile(kernel, pipeline.out());
        any_new_ = true;
    }
    return *pipeline;
}

void Pipelines::compile(const gpu::Kernel& kernel, VkPipeline* pipeline) const {
    const Variant variant = variant_of(kernel, physical_);
    const std::string action =
        fmt::format("compile the kernel {} for {}", variant.shader, type_info(kernel.type).name);
    const std::span<const uint32_t> code = shader_code(variant.shader);
    const VkShaderModuleCreateInfo module_info{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                               .codeSize = code.size_bytes(),
                                               .pCode = code.data()};
    Owned<VkShaderModule, vkDestroyShaderModule> module(device_);
    check(vkCreateShaderModule(device_, &module_info, nullptr, module.out()), action);

    std::vector<VkSpecializationMapEntry> entries(variant.constants.size());
    for (uint32_t id = 0; id < entries.size(); ++id) entries[id] = {id, 4 * id, 4};
    const VkSpecializationInfo constants{static_cast<uint32_t>(entries.size()), entries.data(),
                                         4 * entries.size(), variant.constants.data()};
    VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                     .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                               .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                               .module = *module,
                                               .pName = "main",
                                               .pSpecializationInfo = &constants},
                                     .layout = *layout_};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroups{
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
        variant.subgroup_size};
    if (variant.subgroup_size > 0) {
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
        chain(info.stage, subgroups);
    }
    check(vkCreateComputePipelines(device_, *cache_, 1, &info, nullptr, pipeline), action);
}

void Pipelines::save() {
    // If another thread is compiling, it will save afterwards.
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || !std::exchange(any_new_, false) || path_.empty()) return;
    size_t bytes = 0;
    if (vkGetPipelineCacheData(device_, *cache_, &bytes, nullptr) != VK_SUCCESS || bytes == saved_bytes_)
        return;
    std::string data(bytes, '\0');
    if (vkGetPipelineCacheData(device_, *cache_, &bytes, data.data()) != VK_SUCCESS) return;
    data.resize(bytes);
    if (write_cache(path_, data)) saved_bytes_ = bytes;
}

}  // namespace taruca::vulkan
