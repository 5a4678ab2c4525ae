#include "os/process.h"

#include <malloc.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <vector>

#include "os/native.h"

namespace taruca {

void adopt_parents_cpus() {
    std::vector<cpu_set_t> mask(8);
    const size_t bytes = mask.size() * sizeof(cpu_set_t);
    if (sched_getaffinity(getppid(), bytes, mask.data()) == 0) sched_setaffinity(0, bytes, mask.data());
}

void keep_freed_memory() {
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

bool has_arm_dot_product() {
#ifdef __aarch64__
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
    return false;
#endif
}

bool enable_matrix_unit() {
#if defined(__aarch64__)
    constexpr uint64_t i8mm = 1 << 13;  // HWCAP2_I8MM, which older headers lack
    return (getauxval(AT_HWCAP2) & i8mm) != 0;
#elif defined(__x86_64__)
    constexpr unsigned amx_int8 = 1 << 25;
    constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
    constexpr int tile_data = 18;
    unsigned features = 0;
    unsigned unused = 0;
    return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 && (features & amx_int8) != 0 &&
           syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
    return false;
#endif
}

uint64_t native::thread_number() {
    return syscall(SYS_gettid);
}

void native::prepare_to_compute(int /*thread*/) {}

}  // namespace taruca
