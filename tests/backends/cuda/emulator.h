#pragma once

#include "backends/cuda/launch.h"

// Runs the CUDA kernels' own source on the host, by supplying kernels/intrinsics.h. A block's threads are
// fibers, and blocks run one after another. It shows arithmetic and indexing, not races or speed.
namespace taruca::cuda::emulator {

// Memory that kernels may touch, to the byte. It starts out as NaN.
class Memory {
public:
    explicit Memory(uint64_t bytes);
    ~Memory();
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;

    std::byte* data() const { return data_; }

private:
    std::byte* data_;
    uint64_t bytes_;
};

// Throws an Error for a launch that CUDA would refuse, an access that is out of bounds or misaligned, and
// threads that disagree about a barrier, a shuffle or a matmul. One thread at a time may use the emulator.
void run(const Launch& launch, const void* argument);

// From now on wgmma swaps the halves of its summed axis, as a card would whose layout had been misread.
void spoil_wgmma(bool spoils);

// Throws unless these bytes lie in one Memory.
void require_memory(gpu::Address address, uint64_t bytes);

}  // namespace taruca::cuda::emulator
