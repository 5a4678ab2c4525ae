#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

// All that the kernels ask of the hardware. ptx.h supplies it on a GPU, and the tests' emulator on the host,
// so the kernels name nothing else of CUDA's.
#ifdef __CUDACC__
#define TARUCA_DEVICE __device__ __forceinline__
#define TARUCA_CALLED inline __device__ __noinline__
#define TARUCA_INTRINSIC __device__ __forceinline__
#define TARUCA_SHARED __shared__
#define TARUCA_PRAGMA(text) _Pragma(#text)
#define TARUCA_UNROLL(...) TARUCA_PRAGMA(unroll __VA_ARGS__)
#else
#define TARUCA_DEVICE inline
#define TARUCA_CALLED inline
#define TARUCA_INTRINSIC
#define TARUCA_SHARED static
#define TARUCA_UNROLL(...)
#endif

// Only code for sm_90a has wgmma.
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define TARUCA_WGMMA 0
#else
#define TARUCA_WGMMA 1
#endif

namespace taruca::cuda {

constexpr int warp_size = 32;

// One load or store moves a whole one of these.
template <class Item, int count>
struct alignas(sizeof(Item) * count) Vector : std::array<Item, count> {};

using Quad = Vector<float, 4>;
using Words2 = Vector<uint32_t, 2>;
using Words4 = Vector<uint32_t, 4>;

TARUCA_INTRINSIC int thread();  // within the block
TARUCA_INTRINSIC void sync_block();
TARUCA_INTRINSIC void sync_warp();

// From sm_90 on, a kernel may start while the one before it still runs. Until a thread has called this, it
// may touch no global memory, but for starting to copy weights. Every thread must call it before it ends.
TARUCA_INTRINSIC void await_earlier_kernel();

// No other block sees this thread's later accesses before its earlier ones.
TARUCA_INTRINSIC void fence_memory();

// The value of lane (own ^ mask). Like the matmuls below, it needs every lane of the warp.
TARUCA_INTRINSIC uint32_t shuffle_word(uint32_t value, int mask);

// ---- Memory ----

TARUCA_INTRINSIC std::byte* global_memory(uint64_t address);
TARUCA_INTRINSIC std::byte* shared_memory();  // Launch::shared_bytes of it

// Does nothing on a GPU. The emulator stops at an access that is out of bounds or misaligned.
TARUCA_INTRINSIC void check_access(const void* place, size_t bytes, size_t alignment);

// Copies 16 bytes from global to shared memory, at some time before this thread has waited for their batch.
// Unless `is_real`, it reads nothing, and writes zeros.
TARUCA_INTRINSIC void start_copy(void* to, const void* from, bool is_real);
TARUCA_INTRINSIC void end_copy_batch();
TARUCA_INTRINSIC void wait_for_copies(int latest_batches_left);  // 0 to 2

// These return the old value. Only integers are added, so the order never shows in a sum.
TARUCA_INTRINSIC int atomic_add(int& target, int value);
TARUCA_INTRINSIC uint64_t atomic_add(uint64_t& target, uint64_t value);
TARUCA_INTRINSIC uint32_t atomic_or(uint32_t& target, uint32_t value);

// ---- Numbers ----

TARUCA_INTRINSIC float from_half(uint32_t bits);  // the low 16
TARUCA_INTRINSIC uint32_t to_half(float value);   // to nearest even
TARUCA_INTRINSIC uint32_t to_halves(float low, float high);

// Byte i of the result is byte (nibble i of `selector`, at most 7) of high:low.
TARUCA_INTRINSIC uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector);

// ---- Tensor cores ----
// sums[16][8] += a[16][k] * b[8][k]. With g = lane / 4 and t = lane % 4, a lane holds
//     sums[i]  row g + 8 * (i / 2), column 2t + i % 2
//     a[i]     word t + 4 * (i / 2) of row g + 8 * (i % 2)
//     b[i]     word t + 4 * i of row g
// where a word is four signed bytes, two halves, or one float of which 10 bits of fraction count.

using IntegerSums = std::array<int, 4>;

TARUCA_INTRINSIC void multiply_bytes(IntegerSums& sums, const Words4& a, const Words2& b);  // k = 32
TARUCA_INTRINSIC void multiply_bytes(IntegerSums& sums, const Words2& a, uint32_t b);       // k = 16
TARUCA_INTRINSIC void multiply_halves(Quad& sums, const Words4& a, const Words2& b);        // k = 16
TARUCA_INTRINSIC void multiply_tf32(Quad& sums, const Words4& a, const Words2& b);          // k = 8

// ---- Hopper's wgmma ----
// sums[16][64] (+)= a[16][32] * b[64][32], in signed bytes. A lane holds `a` as above, and sums[i] for items
// 8i to 8i + 7. `b` lies in shared memory. The four warps from a multiple of four, a warpgroup, must all make
// the same calls, with the same `b`.

using WideSums = std::array<IntegerSums, 8>;

TARUCA_INTRINSIC uint32_t shared_address(const void* place);

// After its copies have arrived, and before the barrier after which they serve as a `b`.
TARUCA_INTRINSIC void show_copies_to_warpgroups();

// Two with one `b`, which is a matrix descriptor. Until the wait, nothing else may touch `sums`.
template <bool adds>
TARUCA_INTRINSIC void start_wide_multiplies(std::array<WideSums, 2>& sums, std::array<Words4, 2> a,
                                            uint64_t b);
TARUCA_INTRINSIC void wait_for_wide_multiplies(std::array<WideSums, 2>& sums);

}  // namespace taruca::cuda

#ifdef __CUDACC__
#include "backends/cuda/kernels/ptx.h"
#endif
