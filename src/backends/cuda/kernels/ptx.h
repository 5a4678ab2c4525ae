#pragma once

#include <cuda_fp16.h>

// intrinsics.h on a GPU from sm_80 up. Only nvcc reads this file, and the emulator cannot test it.
namespace taruca::cuda {

TARUCA_INTRINSIC int thread() {
    return static_cast<int>(threadIdx.x);
}

TARUCA_INTRINSIC void sync_block() {
    __syncthreads();
}

TARUCA_INTRINSIC void sync_block_anywhere() {
    __barrier_sync(0);
}

TARUCA_INTRINSIC void sync_warp() {
    __syncwarp();
}

TARUCA_INTRINSIC void await_earlier_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

TARUCA_INTRINSIC void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

TARUCA_INTRINSIC void fence_memory() {
    __threadfence();
}

TARUCA_INTRINSIC uint32_t shuffle_word(uint32_t value, int mask) {
    return __shfl_xor_sync(0xFFFFFFFFU, value, mask);
}

TARUCA_INTRINSIC uint32_t largest_in_warp(uint32_t value) {
    return __reduce_max_sync(0xFFFFFFFFU, value);
}

// With __cvta_global_to_generic() instead, nvcc 13.0 never finishes.
TARUCA_INTRINSIC std::byte* global_memory(uint64_t address) {
    auto* const place = reinterpret_cast<std::byte*>(address);
    __builtin_assume(__isGlobal(place));
    return place;
}

TARUCA_INTRINSIC std::byte* shared_memory() {
    extern __shared__ __align__(1024) std::byte dynamic_bytes[];
    return dynamic_bytes;
}

TARUCA_INTRINSIC void check_access(const void* /*place*/, size_t /*bytes*/, size_t /*alignment*/,
                                   bool /*is_hosts*/) {}

// A load that had no effect at all would be dropped.
TARUCA_INTRINSIC void touch_argument(const int& word) {
    asm volatile("{.reg .pred rare; setp.eq.s32 rare, %0, 0x7ABCDEF1; @rare nanosleep.u32 0;}" ::"r"(word));
}

TARUCA_INTRINSIC void prefetch(const void* place) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(place)));
}

TARUCA_INTRINSIC uint32_t shared_address(const void* place) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(place));
}

TARUCA_INTRINSIC void start_copy(void* to, const void* from, bool is_real) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(is_real ? 16 : 0)
                 : "memory");
}

TARUCA_INTRINSIC void start_streaming_copy(void* to, const void* from, bool is_real) {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(is_real ? 16 : 0), "l"(policy)
                 : "memory");
}

TARUCA_INTRINSIC void start_word_copy(void* to, const void* from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from))
                 : "memory");
}

TARUCA_INTRINSIC void end_copy_batch() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// With predicates, since a branch would part the code around it.
TARUCA_INTRINSIC void wait_for_copies(int latest_batches_left) {
    asm volatile(
        "{.reg .pred fewer; cp.async.wait_group 3;"
        "setp.lt.s32 fewer, %0, 3; @fewer cp.async.wait_group 2;"
        "setp.lt.s32 fewer, %0, 2; @fewer cp.async.wait_group 1;"
        "setp.lt.s32 fewer, %0, 1; @fewer cp.async.wait_group 0;}" ::"r"(latest_batches_left)
        : "memory");
}

TARUCA_INTRINSIC Words4 load_transposed(const void* row) {
    Words4 words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
    return words;
}

TARUCA_INTRINSIC int atomic_add(int& target, int value) {
    return atomicAdd(&target, value);
}

TARUCA_INTRINSIC uint32_t atomic_add(uint32_t& target, uint32_t value) {
    return atomicAdd(&target, value);
}

TARUCA_INTRINSIC uint32_t atomic_or(uint32_t& target, uint32_t value) {
    return atomicOr(&target, value);
}

TARUCA_INTRINSIC void add_in_memory(float& target, float value) {
    asm volatile("red.global.add.f32 [%0], %1;" ::"l"(__cvta_generic_to_global(&target)), "f"(value)
                 : "memory");
}

TARUCA_INTRINSIC void add_in_memory(Quad& target, const Quad& values) {
#if __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 1)
    asm volatile("red.global.add.v4.f32 [%0], {%1,%2,%3,%4};" ::"l"(__cvta_generic_to_global(&target)),
                 "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3])
                 : "memory");
#else
    for (int index = 0; index < 4; ++index) add_in_memory(target[index], values[index]);
#endif
}

TARUCA_INTRINSIC float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

TARUCA_INTRINSIC float reciprocal(float value) {
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

TARUCA_INTRINSIC float reciprocal_root(float value) {
    float result;
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

TARUCA_INTRINSIC int sum_of_bytes(uint32_t word) {
    return __dp4a(static_cast<int>(word), 0x01010101, 0);
}

TARUCA_INTRINSIC float from_half(uint32_t bits) {
    return __half2float(__ushort_as_half(static_cast<unsigned short>(bits)));
}

TARUCA_INTRINSIC uint32_t to_half(float value) {
    return __half_as_ushort(__float2half_rn(value));
}

TARUCA_INTRINSIC uint32_t to_halves(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

TARUCA_INTRINSIC uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    return __byte_perm(low, high, selector);
}

TARUCA_INTRINSIC void multiply_bytes(IntegerSums& sums, const Words4& a, const Words2& b) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

TARUCA_INTRINSIC void multiply_bytes(IntegerSums& sums, const Words2& a, uint32_t b) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(b));
}

TARUCA_INTRINSIC void multiply_halves(Quad& sums, const Words4& a, const Words2& b) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

TARUCA_INTRINSIC void multiply_tf32(Quad& sums, const Words4& a, const Words2& b) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

TARUCA_INTRINSIC void show_copies_to_warpgroups() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

#define TARUCA_OCTET(use, octet) \
    use(sums[octet][0]), use(sums[octet][1]), use(sums[octet][2]), use(sums[octet][3])
#define TARUCA_SUMS(use)                                                                    \
    TARUCA_OCTET(use, 0), TARUCA_OCTET(use, 1), TARUCA_OCTET(use, 2), TARUCA_OCTET(use, 3), \
        TARUCA_OCTET(use, 4), TARUCA_OCTET(use, 5), TARUCA_OCTET(use, 6), TARUCA_OCTET(use, 7)
#define TARUCA_WIDE_MULTIPLY(use)                                                                 \
    asm volatile(                                                                                 \
        "{.reg .pred adds; setp.ne.b32 adds, %37, 0;"                                             \
        "wgmma.mma_async.sync.aligned.m64n64k32.s32.s8.s8 "                                       \
        "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23," \
        "%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%33,%34,%35}, %36, adds;}"                        \
        : TARUCA_SUMS(use)                                                                        \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(adds ? 1 : 0)                   \
        : "memory")

template <bool adds>
TARUCA_INTRINSIC void wide_multiply(WideSums& sums, const Words4& a, uint64_t b) {
    if constexpr (adds) {
        TARUCA_WIDE_MULTIPLY("+r");
    } else {
        TARUCA_WIDE_MULTIPLY("=r");
    }
}

// The compiler may move neither a write of these past here, nor a read before.
TARUCA_INTRINSIC void pin(Words4& a) {
    asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3])::"memory");
}

TARUCA_INTRINSIC void pin(WideSums& sums) {
    asm volatile("" : TARUCA_SUMS("+r")::"memory");
}

TARUCA_INTRINSIC void start_wide_multiplies(std::array<WideSums, 2>& sums, WideOperands& a,
                                            uint64_t first_b) {
    TARUCA_UNROLL()
    for (int index = 0; index < 16; ++index) pin(a[index / 2][index % 2]);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    TARUCA_UNROLL()
    for (int index = 0; index < 16; ++index) {
        const uint64_t b = first_b + wide_step(index / 2);
        if (index < 2) {
            wide_multiply<false>(sums[index], a[0][index], b);
        } else {
            wide_multiply<true>(sums[index % 2], a[index / 2][index % 2], b);
        }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

TARUCA_INTRINSIC void wait_for_wide_multiplies(std::array<WideSums, 2>& sums) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums[0]);
    pin(sums[1]);
}

}  // namespace taruca::cuda
