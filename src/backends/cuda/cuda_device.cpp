#include "backends/cuda/cuda_device.h"

#include <bit>

#include "backends/cuda/cuda_commands.h"
#include "backends/gpu/gpu_backend.h"
#include "base/error.h"
#include "base/units.h"
#include "os/system.h"

namespace taruca::cuda {
namespace {

constexpr int min_major_version = 8;
constexpr uint64_t driver_reserve = 128 << 20;  // for the kernels and graphs that it has yet to load

cudaDeviceProp properties_of(int number) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, number), "ask what the GPU is");
    return properties;
}

// CUDA lists the fastest first.
std::vector<int> suitable_cards() {
    int driver_version = 0;
    check(cudaDriverGetVersion(&driver_version), "ask for the driver's version");
    if (driver_version == 0)
        fail("CUDA needs NVIDIA's driver, and there is none; install it, or use --device cpu");
    int count = 0;
    check(cudaGetDeviceCount(&count), "find a GPU");
    if (count == 0) check(cudaErrorNoDevice, "find a GPU");
    std::vector<int> suitable;
    for (int number = 0; number < count; ++number) {
        if (properties_of(number).major >= min_major_version) suitable.push_back(number);
    }
    if (!suitable.empty()) return suitable;
    const cudaDeviceProp best = properties_of(0);
    fail(
        "the CUDA back end needs a card from sm_80 (RTX 30, A100) up, and the {} is sm_{}{}; use --device "
        "vulkan",
        std::string_view(best.name), best.major, best.minor);
}

int choose_card(const ModuleOptions& options) {
    const std::vector<int> suitable = suitable_cards();
    return suitable[options.choose_among(suitable.size())];
}

class CudaAllocation final : public gpu::Allocation {
public:
    CudaAllocation(uint64_t size, gpu::Place place) {
        const uint64_t min = std::max<uint64_t>(size, 1);
        void* start = nullptr;
        if (place == gpu::Place::device) {
            check(cudaMalloc(&start, min), fmt::format("allocate {} on the GPU", format_size(size)));
            on_device_.reset(start);
        } else {
            check(cudaHostAlloc(&start, min, cudaHostAllocMapped | cudaHostAllocPortable),
                  fmt::format("pin {} of main memory", format_size(size)));
            on_host_.reset(start);
            mapped = static_cast<std::byte*>(start);
            check(cudaHostGetDevicePointer(&start, mapped, 0), "show main memory to the GPU");
        }
        address = std::bit_cast<gpu::Address>(start);
        bytes = size;
    }

private:
    Owned<void*, cudaFree> on_device_;
    Owned<void*, cudaFreeHost> on_host_;
};

}  // namespace

CudaDevice::CudaDevice(const ModuleOptions& options) : number_(choose_card(options)) {
    make_current();
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
    stream_.reset(stream);
    // A module that has no code for this card should say so before a model is loaded.
    const gpu::KeepArguments nothing{};
    const std::optional<Launch> any =
        plan_launch({gpu::KernelName::keep_rows}, std::as_bytes(std::span(&nothing, 1)), 1, nullptr, card_);
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, any->entry), "load a kernel");
    const auto may_use = [&](std::string_view feature) {
        return !options.plain &&
               environment_variable("TARUCA_CUDA_WITHOUT").find(feature) == std::string_view::npos;
    };
    // Code that was compiled for an earlier card has neither. The build makes all code for 90 as 90a.
    overlaps_kernels_ = attributes.ptxVersion >= 90 && may_use("overlap");

    const cudaDeviceProp card = properties_of(number_);
    // As one multiprocessor, a card gives the small cases of a check the grids of large models.
    card_ = {options.checking ? 1 : card.multiProcessorCount, static_cast<int>(card.sharedMemPerBlockOptin),
             attributes.ptxVersion == 90 && may_use("wgmma")};
    traits_ = {.description = fmt::format("cuda ({}, sm_{}{}{})", card.name, card.major, card.minor,
                                          card_.has_wgmma ? ", wgmma" : ""),
               .max_allocation = card.totalGlobalMem,
               .shares_memory = card.integrated != 0,
               .has_extras = true,
               .stream = stream,
               .family = "cuda",
               .variant = fmt::format("{} {}.{}", card.name, card.major, card.minor)};
    // These cards are fast, and can interrupt a kernel to draw the desktop.
    traits_.work_at_once = traits_.shares_memory ? 1e12 : 1e13;
    traits_.ample_workgroups = card.multiProcessorCount * 7 / 8;
    if (options.checking) traits_.prepare_for_checks();
}

void CudaDevice::make_current() const {
    check(cudaSetDevice(number_), "start the GPU");
}

uint64_t CudaDevice::free_bytes() const {
    make_current();
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "measure the GPU's free memory");
    return free - std::min<uint64_t>(free, driver_reserve);
}

std::unique_ptr<gpu::Allocation> CudaDevice::allocate(uint64_t bytes, gpu::Place place) {
    make_current();
    return std::make_unique<CudaAllocation>(bytes, place);
}

std::unique_ptr<gpu::Commands> CudaDevice::make_commands() {
    return make_cuda_commands(*this);
}

void CudaDevice::prepare(const void* entry) {
    const std::scoped_lock lock(mutex_);
    if (prepared_.contains(entry)) return;
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, entry), "load a kernel");
    check(cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               card_.shared_bytes - static_cast<int>(attributes.sharedSizeBytes)),
          "give a kernel its shared memory");
    prepared_.insert(entry);
}

}  // namespace taruca::cuda

extern "C" const taruca::Module taruca_module{
    taruca::Module::current_version,
    [](const taruca::ModuleOptions& options) {
        return taruca::gpu::make_backend(std::make_shared<taruca::cuda::CudaDevice>(options),
                                         options.threads);
    },
    [](const taruca::ModuleOptions& /*options*/) {
        return static_cast<int>(taruca::cuda::suitable_cards().size());
    }};
