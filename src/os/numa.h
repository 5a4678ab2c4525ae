#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "os/machine.h"

// Only Linux is asked. Elsewhere there are no nodes, and the system places threads and memory.
namespace taruca {

struct NumaNode {
    int id;
    std::vector<int> cpus;

    bool operator==(const NumaNode&) const = default;
};

// The nodes that those CPUs belong to, in order. None if the user chose a memory policy, as with numactl.
std::vector<NumaNode> numa_nodes(std::span<const int> cpus = allowed_cpus(),
                                 const std::filesystem::path& root = "/");

// The nodes to share threads and weights equally among. None unless there are several of about one size.
std::vector<NumaNode> nodes_to_share(int threads, std::vector<NumaNode> nodes = numa_nodes());

// A refusal of either costs only speed.
void keep_this_thread_on(const NumaNode& node);
void place_on(const NumaNode& node, std::span<std::byte> untouched_pages);

}  // namespace taruca
