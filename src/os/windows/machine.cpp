#include "os/machine.h"

#include <algorithm>
#include <bit>

#include "os/native.h"
#include "os/numa.h"
#include "os/process.h"
#include "os/windows/win32.h"

// Windows has its CPUs in groups of up to 64. Here one is numbered 64 * its group + its bit.
namespace taruca {
namespace {

using Relation = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;

template <class Visit>
void for_each_relation(LOGICAL_PROCESSOR_RELATIONSHIP kind, const Visit& visit) {
    DWORD size = 0;
    GetLogicalProcessorInformationEx(kind, nullptr, &size);
    std::vector<std::byte> bytes(size + sizeof(Relation));
    if (!GetLogicalProcessorInformationEx(kind, reinterpret_cast<Relation*>(bytes.data()), &size)) return;
    for (size_t start = 0; start < size;) {
        const auto& relation = *reinterpret_cast<const Relation*>(&bytes[start]);
        visit(relation);
        start += relation.Size;
    }
}

std::vector<int> cpus_in(const GROUP_AFFINITY& set) {
    std::vector<int> cpus;
    for (uint64_t mask = set.Mask; mask != 0; mask &= mask - 1)
        cpus.push_back(64 * set.Group + std::countr_zero(mask));
    return cpus;
}

bool overlap(std::span<const int> some, std::span<const int> others) {
    return std::ranges::find_first_of(some, others) != some.end();
}

struct Core {
    std::vector<int> cpus;
    int rank;  // higher is faster
    bool has_third_cache = false;
};

std::vector<Core> all_cores() {
    std::vector<Core> cores;
    for_each_relation(RelationProcessorCore, [&](const Relation& core) {
        // Its second byte is EfficiencyClass, which older headers do not name.
        cores.push_back(
            {cpus_in(core.Processor.GroupMask[0]), reinterpret_cast<const BYTE*>(&core.Processor)[1]});
    });
    for_each_relation(RelationCache, [&](const Relation& cache) {
        if (cache.Cache.Level != 3) return;
        const std::vector<int> cpus = cpus_in(cache.Cache.GroupMask);
        for (Core& core : cores) core.has_third_cache |= overlap(core.cpus, cpus);
    });
    return cores;
}

std::vector<Core> cores_among(std::span<const int> cpus) {
    std::vector<Core> cores = all_cores();
    std::erase_if(cores, [&](const Core& core) { return !overlap(core.cpus, cpus); });
    return cores;
}

int best_rank(const std::vector<Core>& cores) {
    return cores.empty() ? 0 : std::ranges::max(cores, {}, &Core::rank).rank;
}

GROUP_AFFINITY affinity_of_this_thread() {
    GROUP_AFFINITY affinity{};
    GetThreadGroupAffinity(GetCurrentThread(), &affinity);
    return affinity;
}

// By `start /affinity`, for instance.
bool is_confined() {
    DWORD_PTR process = 0;
    DWORD_PTR system = 0;
    return GetProcessAffinityMask(GetCurrentProcess(), &process, &system) && process != system;
}

}  // namespace

std::vector<int> allowed_cpus() {
    if (is_confined()) return cpus_in(affinity_of_this_thread());
    std::vector<int> cpus;
    for (const Core& core : all_cores()) cpus.insert(cpus.end(), core.cpus.begin(), core.cpus.end());
    std::ranges::sort(cpus);
    return cpus;
}

int current_cpu() {
    PROCESSOR_NUMBER cpu;
    GetCurrentProcessorNumberEx(&cpu);
    return 64 * cpu.Group + cpu.Number;
}

int default_thread_count(std::span<const int> cpus, const std::filesystem::path& /*root*/) {
    // Windows gives no speeds. Intel's slowest cores differ from its other small ones in having no L3 cache.
    std::vector<Core> cores = cores_among(cpus);
    const int best = best_rank(cores);
    if (std::ranges::any_of(cores,
                            [&](const Core& core) { return core.rank < best && core.has_third_cache; }))
        std::erase_if(cores, [&](const Core& core) { return core.rank < best && !core.has_third_cache; });
    auto count = static_cast<int>(cores.size());

    JOBOBJECT_CPU_RATE_CONTROL_INFORMATION quota{};  // in ten-thousandths of the whole machine
    QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &quota, sizeof quota, nullptr);
    if ((quota.ControlFlags & JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP) != 0)
        count = std::min<int>(count,
                              (quota.CpuRate * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) + 5000) / 10000);
    return std::max(count, 1);
}

HybridCores hybrid_cores(std::span<const int> cpus, const std::filesystem::path& /*root*/) {
    const std::vector<Core> cores = cores_among(cpus);
    const int best = best_rank(cores);
    HybridCores hybrid;
    for (const Core& core : cores) {
        if (core.rank == best) {
            ++hybrid.fast_cores;
        } else {
            hybrid.efficiency_cpus.insert(core.cpus.begin(), core.cpus.end());
        }
    }
    return hybrid;
}

std::vector<NumaNode> numa_nodes(std::span<const int> /*cpus*/, const std::filesystem::path& /*root*/) {
    return {};
}

void keep_this_thread_on(const NumaNode& /*node*/) {}

void place_on(const NumaNode& /*node*/, std::span<std::byte> /*untouched_pages*/) {}

// Before Windows 11, a process's threads all stay in one group unless they ask for another.
void native::prepare_to_compute(int thread) {
    if (GetActiveProcessorGroupCount() == 1 || is_confined()) return;
    const WORD home = affinity_of_this_thread().Group;
    std::vector<Core> cores = all_cores();
    if (cores.empty()) return;
    std::ranges::stable_partition(cores, [&](const Core& core) { return core.cpus.front() / 64 == home; });
    GROUP_AFFINITY affinity{.Group = static_cast<WORD>(cores[thread % cores.size()].cpus.front() / 64)};
    for (const int cpu : allowed_cpus()) {
        if (cpu / 64 == affinity.Group) affinity.Mask |= uint64_t{1} << (cpu % 64);
    }
    SetThreadGroupAffinity(GetCurrentThread(), &affinity, nullptr);
}

// Only mpirun narrows a rank's CPUs behind its user's back, and it does not run here.
void adopt_parents_cpus() {}

}  // namespace taruca
