#include "os/numa.h"

#include <algorithm>

namespace taruca {

std::vector<NumaNode> nodes_to_share(int threads, std::vector<NumaNode> nodes) {
    if (nodes.size() < 2 || threads < std::ssize(nodes)) return {};
    const auto [smallest, largest] =
        std::ranges::minmax(nodes, {}, [](const NumaNode& node) { return node.cpus.size(); });
    if (10 * smallest.cpus.size() < 9 * largest.cpus.size()) return {};
    return nodes;
}

}  // namespace taruca
