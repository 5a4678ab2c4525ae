#include "os/machine.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <latch>
#include <numeric>

#include "os/memory.h"
#include "os/thread_pool.h"
#include "support/support.h"

namespace taruca::testing {
namespace {

TEST(Machine, TellsEfficiencyCoresAndLeavesOutTheSlowest) {
    struct Kind {
        int cores, threads, capacity, megahertz;
    };
    struct Processor {
        const char* atoms;
        std::vector<Kind> kinds;
        int threads, fast_cores, efficiency_cpus;
    };
    const Processor processors[] = {
        {"", {{2, 2, 1024, 5800}, {6, 2, 1024, 5400}}, 8, 8, 0},  // favoured cores
        {"", {{4, 1, 414, 1800}, {4, 1, 1024, 2400}}, 4, 4, 4},   // big.LITTLE
        {"", {{4, 2, 0, 5100}, {8, 2, 0, 3300}}, 12, 4, 16},      // compact cores
        {"4-7", {{4, 1, 1024, 4800}, {4, 1, 600, 3700}}, 8, 4, 4},
        {"12-19,20,21",
         {{6, 2, 1024, 4500}, {8, 1, 1024, 3800}, {2, 1, 1024, 2500}},
         14,
         6,
         10},                                            // low-power cores
        {"", {{3, 1, 0, 3000}, {1, 1, 0, 0}}, 4, 4, 0},  // one has no rating
    };
    for (const Processor& processor : processors) {
        const TemporaryFolder root;
        root.write("sys/devices/cpu_atom/cpus", fmt::format("{}\n", processor.atoms));
        std::vector<int> cpus;
        for (const Kind& kind : processor.kinds) {
            for (int index = 0; index < kind.cores * kind.threads; ++index) {
                const int cpu = cpus.emplace_back(cpus.size());
                const int first = cpu - index % kind.threads;
                const std::filesystem::path folder = fmt::format("sys/devices/system/cpu/cpu{}", cpu);
                root.write(folder / "topology/thread_siblings_list",
                           fmt::format("{}-{}\n", first, first + kind.threads - 1));
                if (kind.capacity > 0) root.write(folder / "cpu_capacity", std::to_string(kind.capacity));
                if (kind.megahertz > 0)
                    root.write(folder / "cpufreq/cpuinfo_max_freq", std::to_string(kind.megahertz * 1000));
            }
        }
        SCOPED_TRACE(&processor - processors);
        EXPECT_EQ(default_thread_count(cpus, root.path()), processor.threads);
        EXPECT_EQ(hybrid_cores(cpus, root.path()).fast_cores, processor.fast_cores);
        EXPECT_EQ(hybrid_cores(cpus, root.path()).efficiency_cpus.size(), processor.efficiency_cpus);
        EXPECT_EQ(default_thread_count(std::span(cpus).first(2), root.path()),
                  2 / processor.kinds[0].threads);
    }
}

TEST(Machine, ThreadsFollowCoresAffinityAndQuota) {
    const TemporaryFolder root;
    std::vector<int> cpus(16);
    std::iota(cpus.begin(), cpus.end(), 0);
    for (const int cpu : cpus) {
        root.write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu),
                   fmt::format("{},{}\n", cpu % 8, cpu % 8 + 8));
    }
    EXPECT_EQ(default_thread_count(cpus, root.path()), 8);
    EXPECT_EQ(default_thread_count(std::vector{0, 1, 2, 8, 9}, root.path()), 3);

    root.write("proc/self/cgroup", "3:cpu,cpuacct:/old\n0::/outer/inner\n");
    root.write("sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
    root.write("sys/fs/cgroup/cpu/old/cpu.cfs_quota_us", "-1\n");
    root.write("sys/fs/cgroup/cpu/old/cpu.cfs_period_us", "100000\n");
    EXPECT_EQ(default_thread_count(cpus, root.path()), 8);
    root.write("sys/fs/cgroup/outer/cpu.max", "400000 100000\n");
    EXPECT_EQ(default_thread_count(cpus, root.path()), 4);
    root.write("sys/fs/cgroup/cpu/old/cpu.cfs_quota_us", "20000\n");
    EXPECT_EQ(default_thread_count(cpus, root.path()), 1);
}

TEST(Machine, OnlyTheNodesOfAllowedCpusCount) {
    const TemporaryFolder root;
    for (int cpu = 0; cpu < 6; ++cpu)
        root.write(fmt::format("sys/devices/system/cpu/cpu{}/node{}", cpu, cpu / 2 * 5), "");
    EXPECT_EQ(numa_nodes(std::vector{0, 1, 5, 9}, root.path()),
              (std::vector<NumaNode>{{0, {0, 1}}, {10, {5}}}));

    const std::vector<NumaNode> all = numa_nodes(std::vector{0, 1, 2, 3, 4, 5}, root.path());
    EXPECT_EQ(nodes_to_share(3, all).size(), 3U);
    EXPECT_TRUE(nodes_to_share(2, all).empty());
    EXPECT_TRUE(nodes_to_share(6, numa_nodes(std::vector{0, 1}, root.path())).empty());
    EXPECT_TRUE(nodes_to_share(6, numa_nodes(std::vector{0, 1, 2}, root.path())).empty());
}

TEST(Machine, EachNodesThreadsStayOnItAndStartOnItsTasks) {
    const std::vector<int> cpus = allowed_cpus();
    const std::vector<NumaNode> nodes{{0, {cpus.front()}}, {1, {cpus.back()}}};
    ThreadPool pool(4, {}, nodes);
    std::latch all_hold_one(4);
    std::vector<std::vector<int>> cpus_by_task(4);
    pool.for_each(4, [&](int64_t task, int) {
        cpus_by_task[task] = allowed_cpus();
        all_hold_one.arrive_and_wait();
    });
    EXPECT_EQ(cpus_by_task, (std::vector{cpus, nodes[0].cpus, nodes[1].cpus, nodes[1].cpus}));
}

TEST(Machine, MemoryIsPlacedOnTheNodeAskedFor) {
    const std::vector<NumaNode> nodes = numa_nodes();
    if (nodes.empty()) GTEST_SKIP() << "the system has no NUMA nodes, or will not tell";
    const Memory memory(1 << 22);
    place_on(nodes.back(), {memory.data(), 1 << 22});
    int policy = 0;
    std::array<uint64_t, 16> mask{};
    ASSERT_EQ(syscall(SYS_get_mempolicy, &policy, mask.data(), 1024, memory.data() + (3 << 20), MPOL_F_ADDR),
              0);
    EXPECT_EQ(policy, MPOL_PREFERRED);
    EXPECT_EQ(mask[nodes.back().id / 64], uint64_t{1} << nodes.back().id % 64);
}

TEST(Machine, MemoryFollowsTheContainerAndCountsItsFileCacheAsFree) {
    const TemporaryFolder root;
    root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n");
    EXPECT_EQ(available_memory(root.path()), 8000U * 1024);
    root.write("proc/self/cgroup", "0::/\n");
    root.write("sys/fs/cgroup/memory.max", "1000000\n");
    root.write("sys/fs/cgroup/memory.current", "700000\n");
    root.write("sys/fs/cgroup/memory.stat", "anon 200000\nactive_file 100000\ninactive_file 400000\n");
    EXPECT_EQ(available_memory(root.path()), 800000U);
    root.write("sys/fs/cgroup/memory.high", "max\n");
    EXPECT_EQ(available_memory(root.path()), 800000U);
    root.write("sys/fs/cgroup/memory.high", "500000\n");
    EXPECT_EQ(available_memory(root.path()), 300000U);
}

}  // namespace
}  // namespace taruca::testing
