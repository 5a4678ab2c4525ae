#include "os/process.h"

#include <malloc.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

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

uint64_t native::thread_number() {
    return syscall(SYS_gettid);
}

void native::prepare_to_compute(int /*thread*/) {}

}  // namespace taruca
