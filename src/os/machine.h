#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <span>
#include <vector>

// What this process may use of the machine. `root` stands for "/", so that tests can supply a machine.
namespace taruca {

// The CPUs in the affinity mask.
std::vector<int> allowed_cpus();

// The CPU that this thread is on just now.
int current_cpu();

// One thread for each physical core among those CPUs, within the container's CPU quota. A core that is under
// half as fast as the best is left out: the others would wait longer for its task than they take to do it.
int default_thread_count(std::span<const int> cpus = allowed_cpus(), const std::filesystem::path& root = "/");

struct HybridCores {
    int fast_cores = 0;
    std::set<int> efficiency_cpus;  // empty if all are alike
};

HybridCores hybrid_cores(std::span<const int> cpus = allowed_cpus(), const std::filesystem::path& root = "/");

// Bytes that can be used without swapping, within the container's limits. The file cache counts as free.
uint64_t available_memory(const std::filesystem::path& root = "/");

}  // namespace taruca
