#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

// What this process may use of the machine. `root` stands for "/", so that tests can supply a machine.
namespace taruca {

// One thread for each physical core that the affinity mask allows, within the container's CPU quota.
int default_thread_count();
int thread_count_for(std::span<const int> allowed_cpus, const std::filesystem::path& root);

// Bytes that can be used without swapping, within the container's limit. The file cache counts as free.
uint64_t available_memory(const std::filesystem::path& root = "/");

}  // namespace taruca
