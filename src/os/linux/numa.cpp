#include "os/numa.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <map>

#include "base/error.h"
#include "base/strings.h"
#include "os/posix/posix.h"

namespace taruca {
namespace {

void set_policy(std::span<std::byte> pages, int policy, std::span<const NumaNode> nodes) {
    std::vector<uint64_t> mask(nodes.back().id / 64 + 2);
    for (const NumaNode& node : nodes) mask[node.id / 64] |= uint64_t{1} << (node.id % 64);
    syscall(SYS_mbind, pages.data(), pages.size(), policy, mask.data(), mask.size() * 64, 0);
}

}  // namespace

std::vector<NumaNode> numa_nodes(std::span<const int> cpus, const std::filesystem::path& root) {
    // A container may forbid the call. Its threads then stay free, as its memory must.
    int policy = MPOL_DEFAULT;
    const bool is_real = root == "/";
    if (is_real &&
        (syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) != 0 || policy != MPOL_DEFAULT))
        return {};
    std::map<int, std::vector<int>> cpus_by_node;
    std::error_code absent;
    for (const int cpu : cpus) {
        const auto folder = root / fmt::format("sys/devices/system/cpu/cpu{}", cpu);
        for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
            const std::string name = entry.path().filename();
            if (!name.starts_with("node")) continue;
            if (const auto node = parse_number<int>(name.substr(4))) cpus_by_node[*node].push_back(cpu);
        }
    }
    std::vector<NumaNode> nodes;
    nodes.reserve(cpus_by_node.size());
    for (const auto& [id, own] : cpus_by_node) nodes.push_back({id, own});
    return nodes;
}

void keep_this_thread_on(const NumaNode& node) {
    std::vector<cpu_set_t> mask(node.cpus.back() / CPU_SETSIZE + 1);
    const size_t mask_bytes = mask.size() * sizeof(cpu_set_t);
    for (const int cpu : node.cpus) CPU_SET_S(cpu, mask_bytes, mask.data());
    sched_setaffinity(0, mask_bytes, mask.data());
}

// Only preferred, so that a full node overflows to another.
void place_on(const NumaNode& node, std::span<std::byte> untouched_pages) {
    set_policy(untouched_pages, MPOL_PREFERRED, {&node, 1});
}

// What is not then placed may be read by any thread, so it should draw on the bandwidth of all nodes.
void posix::advise_large_block(void* start, size_t bytes) {
    madvise(start, bytes, MADV_HUGEPAGE);
    if (const std::vector<NumaNode> nodes = numa_nodes(); nodes.size() > 1)
        set_policy({static_cast<std::byte*>(start), bytes}, MPOL_INTERLEAVE, nodes);
}

}  // namespace taruca
