#pragma once

#include <mutex>
#include <set>

#include "backends/cuda/api.h"
#include "backends/cuda/launch.h"
#include "backends/module.h"

namespace taruca::cuda {

// One card, with one stream on which all its work runs in order.
class CudaDevice final : public gpu::Device {
public:
    // Only the cards that are new enough count.
    explicit CudaDevice(const ModuleOptions& options);

    const gpu::DeviceTraits& traits() const override { return traits_; }
    uint64_t free_bytes() const override;
    std::unique_ptr<gpu::Allocation> allocate(uint64_t bytes, gpu::Place place) override;
    std::unique_ptr<gpu::Commands> make_commands() override;

    // Each thread has its own current device, so this comes before any other call to CUDA.
    void make_current() const;
    cudaStream_t stream() const { return stream_.get(); }

    // Loads a kernel, and lets it have more shared memory than the default.
    void prepare(const void* entry);

    // Whether a kernel may start while the one before it runs: programmatic dependent launch.
    bool overlaps_kernels() const { return overlaps_kernels_; }
    const Card& card() const { return card_; }

private:
    int number_;
    Stream stream_;
    gpu::DeviceTraits traits_{};
    bool overlaps_kernels_ = false;
    Card card_{};
    std::mutex mutex_;
    std::set<const void*> prepared_;
};

}  // namespace taruca::cuda
