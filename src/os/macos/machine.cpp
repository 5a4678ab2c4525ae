#include "os/machine.h"

#include <mach/mach.h>
#include <pthread.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "os/macos/sysctl.h"
#include "os/numa.h"

namespace taruca {

// macOS has no affinity mask.
std::vector<int> allowed_cpus() {
    std::vector<int> cpus(macos::system_number("hw.logicalcpu"));
    std::iota(cpus.begin(), cpus.end(), 0);
    return cpus;
}

int current_cpu() {
    size_t cpu = 0;
    pthread_cpu_number_np(&cpu);
    return static_cast<int>(cpu);
}

// Apple's efficiency cores are under half as fast as the others. An Intel Mac may list no levels.
int default_thread_count(std::span<const int> /*cpus*/, const std::filesystem::path& /*root*/) {
    uint64_t cores = macos::system_number("hw.physicalcpu");
    for (uint64_t level = 1; level < macos::system_number("hw.nperflevels"); ++level) {
        const std::string prefix = fmt::format("hw.perflevel{}.", level);
        if (macos::system_text(prefix + "name") == "Efficiency")
            cores -= macos::system_number(prefix + "physicalcpu");
    }
    return std::max(static_cast<int>(cores), 1);
}

// The system keeps the pool's threads on the fast cores by their class of service.
HybridCores hybrid_cores(std::span<const int> cpus, const std::filesystem::path& root) {
    return {default_thread_count(cpus, root)};
}

std::vector<NumaNode> numa_nodes(std::span<const int> /*cpus*/, const std::filesystem::path& /*root*/) {
    return {};
}

void keep_this_thread_on(const NumaNode& /*node*/) {}

void place_on(const NumaNode& /*node*/, std::span<std::byte> /*untouched_pages*/) {}

uint64_t available_memory(const std::filesystem::path& /*root*/) {
    vm_statistics64 pages{};
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    const mach_port_t host = mach_host_self();
    const kern_return_t result =
        host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count);
    mach_port_deallocate(mach_task_self(), host);
    if (result != KERN_SUCCESS)
        fail(ErrorKind::internal, "cannot find how much memory is free; give --memory");

    // Under pressure the system has already dropped what it could of the file cache, and needs the rest.
    constexpr uint64_t normal_pressure = 1;
    const bool pressed = macos::system_number("kern.memorystatus_vm_pressure_level") > normal_pressure;
    const uint64_t cache = pressed ? pages.speculative_count : pages.external_page_count;
    // Pages that were read ahead count both as free and as cache.
    return (cache + pages.free_count + pages.purgeable_count - pages.speculative_count) * vm_kernel_page_size;
}

}  // namespace taruca
