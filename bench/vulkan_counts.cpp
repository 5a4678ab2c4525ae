// Has the driver compile the Vulkan kernels that matter most, and runs none. RADV can do that for a named AMD
// chip with no card, and print each one's registers, spills and instructions:
//
//     cmake --build build --target vulkan_counts
//     RADV_FORCE_FAMILY=navi21 RADV_DEBUG=shaderstats,nocache build/vulkan_counts
#include <fmt/core.h>

#include "backends/vulkan/pipelines.h"
#include "base/error.h"

namespace taruca::vulkan {
namespace {

void compile_kernels() {
    using enum TensorType;
    using gpu::KernelName;
    const Instance instance = make_instance();
    const PhysicalDevice physical = choose_device(instance.get(), {});
    const auto destroy = [](VkDevice device) { vkDestroyDevice(device, nullptr); };
    const std::unique_ptr<VkDevice_T, decltype(destroy)> device(create_device(physical));
    fmt::print(stderr, "{}\n", physical.description());
    Pipelines pipelines(device.get(), physical);
    const auto compile = [&](std::string_view name, const gpu::Kernel& kernel) {
        fmt::print(stderr, "Kernel: {} {} {}\n", name, type_info(kernel.type).name, kernel.size);
        pipelines.get(kernel);
    };
    for (const TensorType type : {q4_0, q8_0, q4_k, q6_k, mxfp4, int4_128, f16}) {
        for (const int items : {1, 4}) compile("matmul_few", {KernelName::matmul_few, type, items});
        for (const int items : {32, 64}) compile("matmul_many", {KernelName::matmul_many, type, items});
    }
    for (const TensorType type : {f16, q8_0}) {
        for (const int queries : {4, 16}) compile("attend", {KernelName::attend, type, queries});
    }
}

}  // namespace
}  // namespace taruca::vulkan

int main() {
    try {
        taruca::vulkan::compile_kernels();
    } catch (const taruca::Error& error) {
        fmt::print(stderr, "error: {}\n", error.what());
        return 1;
    }
}
