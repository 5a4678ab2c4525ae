#include "os/memory.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <vector>

#include "os/machine.h"
#include "os/posix/posix.h"

namespace taruca {
namespace {

// Any thread may take any tile of a matrix, so the weights should draw on the bandwidth of all its threads'
// nodes. A policy that the user chose, with numactl for instance, stays. A refusal costs only speed.
void spread_over_nodes(void* start, size_t bytes) {
    int policy = MPOL_DEFAULT;
    if (syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) != 0 || policy != MPOL_DEFAULT) return;
    const std::set<int> nodes = numa_nodes();
    if (nodes.size() < 2) return;
    std::vector<uint64_t> mask(*nodes.rbegin() / 64 + 2);
    for (const int node : nodes) mask[node / 64] |= uint64_t{1} << (node % 64);
    syscall(SYS_mbind, start, bytes, MPOL_INTERLEAVE, mask.data(), mask.size() * 64, 0);
}

}  // namespace

void posix::advise_large_block(void* start, size_t bytes) {
    madvise(start, bytes, MADV_HUGEPAGE);
    spread_over_nodes(start, bytes);
}

uint64_t peak_memory() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return static_cast<uint64_t>(usage.ru_maxrss) * 1024;
}

}  // namespace taruca
