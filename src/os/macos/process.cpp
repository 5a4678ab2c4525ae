#include "os/process.h"

#include <pthread.h>
#include <sys/resource.h>

#include "os/macos/sysctl.h"
#include "os/memory.h"
#include "os/native.h"
#include "os/posix/posix.h"

namespace taruca {

// macOS has no affinity to inherit, no setting for its allocator, and no huge pages on request.
void adopt_parents_cpus() {}
void keep_freed_memory() {}
void posix::advise_large_block(void* /*start*/, size_t /*bytes*/) {}

uint64_t peak_memory() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return static_cast<uint64_t>(usage.ru_maxrss);  // in bytes here
}

bool has_arm_dot_product() {
    return macos::system_number("hw.optional.arm.FEAT_DotProd") != 0;
}

bool enable_matrix_unit() {
    return false;
}

uint64_t native::thread_number() {
    uint64_t number = 0;
    pthread_threadid_np(nullptr, &number);
    return number;
}

// This class prefers the performance cores, and still yields to what draws the screen.
void native::prepare_to_compute(int /*thread*/) {
    pthread_set_qos_class_self_np(QOS_CLASS_USER_INITIATED, 0);
}

}  // namespace taruca
