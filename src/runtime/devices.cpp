#include "runtime/devices.h"

#include "backends/cpu/cpu_backend.h"
#include "backends/module.h"
#include "backends/reference/reference_backend.h"
#include "base/error.h"
#include "base/log.h"
#include "os/machine.h"
#include "os/system.h"
#include "runtime/modules.h"
#include "runtime/offload/offload_backend.h"

namespace taruca {
namespace {

int thread_count(const ModelOptions& options) {
    return options.threads ? *options.threads : default_thread_count();
}

std::unique_ptr<Backend> make_gpu(std::string_view name, const ModelOptions& options) {
    const auto& module = *static_cast<const Module*>(module_symbol(name, "taruca_module"));
    if (module.version != Module::current_version) {
        fail("the {} module belongs to another version of Taruca; build or install both anew", name);
    }
    return module.make_backend({.index = options.device_index,
                                .offset = options.device_offset,
                                .software_too = options.device != Device::automatic,
                                .threads = thread_count(options),
                                .checking = options.checking_gpu});
}

// Starting a driver takes time and memory, so on Linux none is started without a device file. /dev/dxg is
// WSL's. Nearly every Mac and Windows machine has a GPU.
std::vector<std::string_view> modules_worth_trying() {
#ifdef __linux__
    const bool nvidia = present("/dev/nvidiactl") || present("/usr/lib/wsl/lib/libcuda.so.1");
    if (nvidia) return {"cuda", "vulkan"};
    if (present("/dev/dri/renderD128") || present("/dev/dxg")) return {"vulkan"};
    return {};
#else
    return {"vulkan"};
#endif
}

// An integrated GPU may lose to the processor that it shares its memory with.
bool is_slower_than_cpu(const Backend& gpu, const ModelOptions& options) {
    if (!gpu.device_memory().value().shared) return false;
    const std::optional<Ceilings> own = gpu.measure_ceilings();
    return own &&
           own->multiply_adds_per_second <
               make_cpu_backend(thread_count(options))->measure_ceilings()->multiply_adds_per_second / 2;
}

std::unique_ptr<Backend> find_gpu(const ModelOptions& options) {
    for (const std::string_view name : modules_worth_trying()) {
        try {
            std::unique_ptr<Backend> gpu = make_gpu(name, options);
            if (is_slower_than_cpu(*gpu, options)) fail("{} is slower than the CPU", gpu->description());
            require_agreement_with_reference(*gpu);
            return gpu;
        } catch (const Error& error) {
            if (error.kind == ErrorKind::usage) throw;
            log_info("not using {}: {}", name, error.what());
        }
    }
    return nullptr;
}

}  // namespace

std::unique_ptr<Backend> make_device(const ModelOptions& options) {
    if (options.device == Device::cuda) return make_gpu("cuda", options);
    if (options.device == Device::vulkan) return make_gpu("vulkan", options);
    if (options.device == Device::reference) return make_reference_backend();
    if (options.device == Device::automatic && options.overrides.gpu_layers != 0) {
        if (std::unique_ptr<Backend> gpu = find_gpu(options)) return gpu;
    }
    return make_cpu_backend(thread_count(options));
}

std::unique_ptr<Backend> make_backend(const ModelOptions& options, int trained_context) {
    std::unique_ptr<Backend> device = make_device(options);
    if (!device->device_memory()) return device;
    return make_offload_backend(std::move(device), make_cpu_backend(thread_count(options)), options,
                                trained_context);
}

}  // namespace taruca
