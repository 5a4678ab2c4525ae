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
TARUCA_INTRINSIC void sync_block_anywhere();  // whole warps may call it from different places
TARUCA_INTRINSIC void sync_warp();

// From sm_90 on, a kernel may start while the one before it still runs. Until a thread has called this, it
// may touch nothing that kernels write. Every thread must call it before it ends.
TARUCA_INTRINSIC void await_earlier_kernel();

// The next kernel may start once every thread has called this, or has ended.
TARUCA_INTRINSIC void admit_next_kernel();

// No other block sees this thread's later accesses before its earlier ones.
TARUCA_INTRINSIC void fence_memory();

// The value of lane (own ^ mask). Like the matmuls below, it needs every lane of the warp.
TARUCA_INTRINSIC uint32_t shuffle_word(uint32_t value, int mask);

TARUCA_INTRINSIC uint32_t largest_in_warp(uint32_t value);

// ---- Memory ----

TARUCA_INTRINSIC std::byte* global_memory(uint64_t address);
TARUCA_INTRINSIC std::byte* shared_memory();  // Launch::shared_bytes of it, from a multiple of 1,024

// Does nothing on a GPU. The emulator stops at an access that is out of bounds or misaligned, or too early,
// unless only the host writes there.
TARUCA_INTRINSIC void check_access(const void* place, size_t bytes, size_t alignment, bool is_hosts = false);

// A hint that this will soon be read.
TARUCA_INTRINSIC void prefetch(const void* place);

// Reads some of a kernel's arguments for the sake of their cache.
TARUCA_INTRINSIC void touch_argument(const int& word);

// Copies 16 bytes from global to shared memory, at some time before this thread has waited for their batch.
// Unless `is_real`, it reads nothing, and writes zeros. A warp's copies make one request for each cache line
// only if that goes to one aligned line of shared memory, so such memory is swizzled and never padded.
TARUCA_INTRINSIC void start_copy(void* to, const void* from, bool is_real);
// The same, for what is read only once, and should push nothing else out of the cache.
TARUCA_INTRINSIC void start_streaming_copy(void* to, const void* from, bool is_real);
TARUCA_INTRINSIC void start_word_copy(void* to, const void* from);  // 4 bytes
TARUCA_INTRINSIC void end_copy_batch();
TARUCA_INTRINSIC void wait_for_copies(int latest_batches_left);  // 0 to 3

// Four matrices of 8 by 8 halves in shared memory, transposed. Lane 8i + r gives row r of matrix i, and lane
// (g, t) gets, in word i, column g of rows 2t and 2t + 1. It needs every lane.
TARUCA_INTRINSIC Words4 load_transposed(const void* row);

// These return the old value. Only integers are added, so the order never shows in a sum.
TARUCA_INTRINSIC int atomic_add(int& target, int value);
TARUCA_INTRINSIC uint32_t atomic_add(uint32_t& target, uint32_t value);
TARUCA_INTRINSIC uint32_t atomic_or(uint32_t& target, uint32_t value);

// Global memory does the adding, so the thread waits for no load. Subnormals count as zero. No other thread
// may add to the same place, or the order would show.
TARUCA_INTRINSIC void add_in_memory(float& target, float value);
TARUCA_INTRINSIC void add_in_memory(Quad& target, const Quad& values);

// ---- Numbers ----

TARUCA_INTRINSIC float from_half(uint32_t bits);  // the low 16
TARUCA_INTRINSIC uint32_t to_half(float value);   // to nearest even
TARUCA_INTRINSIC uint32_t to_halves(float low, float high);
TARUCA_INTRINSIC int sum_of_bytes(uint32_t word);  // signed

// Within two last places, and without a branch. Subnormals count as zero.
TARUCA_INTRINSIC float power_of_two(float exponent);  // exactly 1 for 0
TARUCA_INTRINSIC float reciprocal(float value);
TARUCA_INTRINSIC float reciprocal_root(float value);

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
// sums[16][64] = a[16][32] * b[64][32], in signed bytes. A lane holds `a` as above, and sums[i] for items
// 8i to 8i + 7. `b` lies in shared memory. The four warps from a multiple of four, a warpgroup, must all make
// the same calls, with the same `b`.

using WideSums = std::array<IntegerSums, 8>;

TARUCA_INTRINSIC uint32_t shared_address(const void* place);

// After its copies have arrived, and before the barrier after which they serve as a `b`.
TARUCA_INTRINSIC void show_copies_to_warpgroups();

// sums[i] = the sum over 8 steps of a[step][i] times that step's `b`, whose matrix descriptor is
// first_b + wide_step(step): 128 bytes of each item lie together, as in the 128-byte swizzle.
using WideOperands = std::array<std::array<Words4, 2>, 8>;
constexpr int wide_step(int step) {
    return (step / 4 * 64 * 128 + step % 4 * 32) / 16;
}

// Between the two, nothing may touch `sums` or change `a`.
TARUCA_INTRINSIC void start_wide_multiplies(std::array<WideSums, 2>& sums, WideOperands& a, uint64_t first_b);
TARUCA_INTRINSIC void wait_for_wide_multiplies(std::array<WideSums, 2>& sums);

}  // namespace taruca::cuda

#ifdef __CUDACC__
#include "backends/cuda/kernels/ptx.h"
#endif
