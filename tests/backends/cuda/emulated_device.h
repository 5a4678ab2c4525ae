#pragma once

#include "backends/cuda/launch.h"

namespace taruca::cuda {

// What CudaDevice is, with the emulator in the place of CUDA's runtime. Each region has an allocation of its
// own, so that a kernel cannot stray from one into the next unnoticed.
class EmulatedDevice final : public gpu::Device {
public:
    const gpu::DeviceTraits& traits() const override { return traits_; }
    void cut_work_at(double multiply_adds) { traits_.work_at_once = multiply_adds; }
    void set_ample_workgroups(int count) { traits_.ample_workgroups = count; }
    uint64_t free_bytes() const override { return 1 << 30; }
    std::unique_ptr<gpu::Allocation> allocate(uint64_t bytes, gpu::Place place) override;
    std::unique_ptr<gpu::Commands> make_commands() override;

    static constexpr Card hopper{1, hopper_shared_bytes, true};

    Card card{.multiprocessors = 2};
    int grids = 0;  // that have run

private:
    // Work is done when it is submitted, so a peer may use the device's addresses at once.
    gpu::DeviceTraits traits_{.description = "cuda (emulated)",
                              .max_allocation = 1 << 30,
                              .shares_memory = false,
                              .has_extras = true,
                              .stream = this,
                              .pooled_bytes = 0};
};

}  // namespace taruca::cuda
