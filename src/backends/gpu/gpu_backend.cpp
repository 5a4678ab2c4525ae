#include "backends/gpu/gpu_backend.h"

#include "backends/gpu/support.h"
#include "backends/gpu/weight_layout.h"
#include "base/error.h"

namespace taruca::gpu {
namespace {

class GpuBackend final : public Backend {
public:
    GpuBackend(std::shared_ptr<Device> device, int threads) : device_(std::move(device)), threads_(threads) {}

    std::string description() const override { return device_->traits().description; }

    BackendFacts facts() const override {
        const DeviceTraits& traits = device_->traits();
        return {traits.family, traits.variant, traits.stream != nullptr};
    }

    bool can_run(const Plan& plan, const Operation& operation) const override {
        return has_kernels_for(plan, operation) &&
               std::ranges::all_of(matrices_of(operation), [&](MatrixId id) {
                   return packed_bytes(plan.matrices[id]) <= device_->traits().max_allocation;
               });
    }

    std::optional<DeviceMemory> device_memory() const override {
        return DeviceMemory{device_->free_bytes(), device_->traits().shares_memory};
    }

    std::optional<Ceilings> measure_ceilings() const override { return ceilings_of(*device_); }

    Footprint footprint(const Plan& plan, const Capacity& capacity) const override {
        require_kernels(plan);
        return footprint_of(plan, capacity, device_->traits());
    }

    std::unique_ptr<Executor> load(const Plan& plan, const Capacity& capacity) const override {
        require_kernels(plan);
        return make_executor(device_, plan, capacity, threads_);
    }

private:
    void require_kernels(const Plan& plan) const {
        for (const Operation& operation : plan.operations) {
            if (has_kernels_for(plan, operation)) continue;
            fail(ErrorKind::unsupported, "the model's {} operation cannot run on {}; use --device cpu",
                 name_of(operation), description());
        }
    }

    std::shared_ptr<Device> device_;
    int threads_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<Device> device, int threads) {
    return std::make_unique<GpuBackend>(std::move(device), threads);
}

}  // namespace taruca::gpu
