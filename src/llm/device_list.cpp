#include "llm/device_list.h"

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "runtime/devices.h"

namespace taruca {
namespace {

std::string describe_gpus(std::string_view kind, Device device) {
    std::string text;
    for (int index = 0;; ++index) {
        try {
            const std::unique_ptr<Backend> gpu = make_device({.device = device, .device_index = index});
            text += fmt::format("  {}{}: {}, {} free\n", kind, index, printable(gpu->description()),
                                format_size(gpu->device_memory().value().free_bytes));
        } catch (const Error& error) {
            if (error.kind == ErrorKind::usage) return text;  // that was past the last
            return text + fmt::format("  (no {}{}: {})\n", kind, index, printable(error.what()));
        }
    }
}

}  // namespace

std::string describe_devices() {
    return fmt::format("Available devices:\n  CPU: {}\n{}{}",
                       make_device({.device = Device::cpu})->description(),
                       describe_gpus("CUDA", Device::cuda), describe_gpus("Vulkan", Device::vulkan));
}

}  // namespace taruca
