#include "runtime/devices.h"

#include "backends/cpu/cpu_backend.h"
#include "backends/module.h"
#include "backends/reference/reference_backend.h"
#include "base/error.h"
#include "base/log.h"
#include "os/machine.h"
#include "os/system.h"
#include "runtime/modules.h"
#include "runtime/offload/gpu_group.h"
#include "runtime/offload/offload_backend.h"
#include "runtime/several_gpus.h"

namespace taruca {
namespace {

int thread_count(const ModelOptions& options) {
    return options.threads ? *options.threads : default_thread_count();
}

const Module& gpu_module(std::string_view name) {
    const auto& module = *static_cast<const Module*>(module_symbol(name, "taruca_module"));
    if (module.version != Module::current_version) {
        fail("the {} module belongs to another version of Taruca; build or install both anew", name);
    }
    return module;
}

ModuleOptions module_options(const ModelOptions& options) {
    return {.index = options.device_index,
            .offset = options.device_offset,
            .software_too = options.device != Device::automatic,
            .threads = thread_count(options),
            .checking = options.checking_gpu};
}

std::unique_ptr<Backend> make_gpu(std::string_view name, const ModelOptions& options) {
    return gpu_module(name).make_backend(module_options(options));
}

#ifdef __linux__
bool has_render_node() {
    for (int number = 128; number < 192; ++number) {
        if (present(fmt::format("/dev/dri/renderD{}", number))) return true;
    }
    return false;
}
#endif

// Starting a driver takes time and memory, so on Linux none is started without a device file, or a variable
// that names its devices. /dev/dxg is WSL's. Nearly every Mac and Windows machine has a GPU.
std::vector<std::string_view> modules_worth_trying() {
#ifdef __linux__
    const auto is_set = [](const char* name) { return !environment_variable(name).empty(); };
    if (present("/dev/nvidiactl") || present("/usr/lib/wsl/lib/libcuda.so.1") ||
        is_set("CUDA_VISIBLE_DEVICES"))
        return {"cuda", "vulkan"};
    if (has_render_node() || present("/dev/dxg") || is_set("VK_DRIVER_FILES") || is_set("VK_ICD_FILENAMES"))
        return {"vulkan"};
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

// Throws unless the GPU is worth using, and passes the trial at least with its plainest kernels.
std::unique_ptr<Backend> make_tried_gpu(std::string_view name, const ModelOptions& options) {
    std::unique_ptr<Backend> gpu = make_gpu(name, options);
    if (is_slower_than_cpu(*gpu, options)) fail("{} is slower than the CPU", gpu->description());
    try {
        require_agreement_with_reference(*gpu);
        return gpu;
    } catch (const Error& error) {
        log_warning("{}; trying plainer kernels", error.what());
    }
    gpu.reset();
    ModuleOptions plain = module_options(options);
    plain.plain = true;
    gpu = gpu_module(name).make_backend(plain);
    require_agreement_with_reference(*gpu);
    return gpu;
}

std::unique_ptr<Backend> find_gpu(const ModelOptions& options) {
    for (const std::string_view name : modules_worth_trying()) {
        try {
            return make_tried_gpu(name, options);
        } catch (const Error& error) {
            if (error.kind == ErrorKind::usage) throw;
            log_info("not using {}: {}", name, error.what());
        }
    }
    return nullptr;
}

// The first module that has any GPUs, and how many.
std::pair<std::string_view, int> find_gpus(const ModelOptions& options) {
    std::vector<std::string_view> names;
    if (options.device == Device::automatic) names = modules_worth_trying();
    if (options.device == Device::cuda) names.emplace_back("cuda");
    if (options.device == Device::vulkan) names.emplace_back("vulkan");
    for (const std::string_view name : names) {
        try {
            return {name, gpu_module(name).count_devices(module_options(options))};
        } catch (const Error&) {
            continue;  // make_device() says why
        }
    }
    return {};
}

}  // namespace

int count_gpus(const ModelOptions& options) {
    return find_gpus(options).second;
}

std::unique_ptr<Backend> make_backend_on_all_gpus(const ModelOptions& options, int trained_context) {
    const auto [name, count] = find_gpus(options);
    const std::vector<double>& shares = options.rank_shares;
    if (std::ssize(shares) > count)
        fail_usage("-ts has {} shares, but there are {} GPUs", shares.size(), count);
    std::vector<std::unique_ptr<Backend>> gpus(count);
    ModelOptions own = options;
    for (int& index = own.device_index = 0; index < count; ++index) {
        // Even an idle GPU would give up some memory, which may be another program's to use.
        if (!shares.empty() && (index >= std::ssize(shares) || shares[index] == 0)) continue;
        try {
            gpus[index] = (options.device == Device::automatic ? make_tried_gpu : make_gpu)(name, own);
        } catch (const Error& error) {
            if (!shares.empty()) throw;
            log_info("not using GPU {}: {}", index, error.what());
        }
    }
    return make_offload_backend(make_gpu_group(std::move(gpus), options),
                                make_cpu_backend(thread_count(options)), options, trained_context);
}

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
