#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/file.h"
#include "base/half.h"
#include "base/json.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/thread_pool.h"
#include "base/units.h"
#include "base/utf8.h"
#include "support/support.h"

namespace taruca {
namespace {

using testing::fails_with;
using testing::TemporaryFolder;

TEST(Half, EveryValueSurvivesAndMidpointsRoundToEven) {
    EXPECT_EQ(half_to_float(0x3C00), 1.0F);
    EXPECT_EQ(half_to_float(0x8001), -0x1p-24F);
    EXPECT_EQ(half_to_float(0x7BFF), 65504.0F);
    for (uint16_t bits = 0; bits < 0x7BFF; ++bits) {
        const float midpoint = (half_to_float(bits) + half_to_float(bits + 1)) / 2;
        ASSERT_EQ(float_to_half(-half_to_float(bits)), bits | 0x8000);
        ASSERT_EQ(float_to_half(midpoint), bits + bits % 2);
        ASSERT_EQ(float_to_half(std::nextafter(midpoint, 0.0F)), bits);
        ASSERT_EQ(float_to_half(std::nextafter(midpoint, 1e9F)), bits + 1);
    }
    EXPECT_EQ(float_to_half(65520.0F), 0x7C00);
    EXPECT_TRUE(std::isnan(half_to_float(float_to_half(NAN))));
    EXPECT_EQ(float_to_bfloat(1.0F + 0x1p-8F), 0x3F80);
    EXPECT_EQ(float_to_bfloat(1.0F + 0x3p-8F), 0x3F82);
}

TEST(Sizes, ParseAndPrint) {
    EXPECT_EQ(parse_size("6G"), 6ULL << 30);
    EXPECT_EQ(parse_size("1.5 GiB"), 3ULL << 29);
    EXPECT_EQ(parse_size("512mb"), 512ULL << 20);
    EXPECT_EQ(parse_size("4096"), 4096U);
    for (const char* text : {"", "G", "-1G", "6X", "6GG", "nan", "1e30", "1,5G"}) {
        EXPECT_TRUE(fails_with([&] { parse_size(text); }, {"not a size"})) << text;
    }
    EXPECT_EQ(format_size(1000), "1000 B");
    EXPECT_EQ(format_size(3ULL << 29), "1.50 GiB");
}

TEST(Utf8, EveryCodeSurvivesAndBadBytesAreReplaced) {
    for (char32_t code = 0; code <= 0x10FFFF; code += code < 0x11000 ? 1 : 257) {
        std::string text;
        append_utf8(text, code);
        ASSERT_EQ(decode_utf8(text).code, code >= 0xD800 && code < 0xE000 ? replacement_character : code);
    }
    EXPECT_EQ(decode_utf8("\xF0\x9F\x98").status, Utf8Status::incomplete);
    EXPECT_EQ(repair_utf8("a\xC0\xAF\xED\xA0\x80\xE2\x82z"), "a������z");  // as Python decodes it
}

TEST(Log, TextCannotSteerATerminal) {
    EXPECT_EQ(printable("é\x1b[2J\n\xC2\x9B\xFF"), "é\\x1b[2J\\x0a\\xc2\\x9b\\xff");
}

TEST(Text, ReadsTheSameFromWindows) {
    EXPECT_EQ(normalize_text("\xEF\xBB\xBFone\r\ntwo\r\r\n"), "one\ntwo\r\n");
    EXPECT_EQ(normalize_text(std::string_view("\xFF\xFE\xE9\0\r\0\n\0\x3D\xD8\0\xDE", 12)), "é\n😀");
}

TEST(Json, NestingIsLimited) {
    EXPECT_NO_THROW(check_json_nesting(std::string(256, '[') + R"("\"[[[")", "body"));
    EXPECT_TRUE(fails_with([] { check_json_nesting(std::string(257, '['), "body"); }, {"body", "256"}));
}

TEST(OutputFile, AppearsWholeOrNotAtAll) {
    const TemporaryFolder folder;
    const auto path = folder.write("out", "old");
    OutputFile(path).write("abandoned");
    EXPECT_EQ(read_file(path), "old");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
    OutputFile file(path);
    file.write("new");
    file.commit();
    EXPECT_EQ(read_file(path), "new");
}

// So a program that is killed leaves nothing behind.
TEST(OutputFile, HasNoNameUntilItIsWhole) {
    const TemporaryFolder folder;
    const int probe = open(folder.path().c_str(), O_WRONLY | O_TMPFILE, 0600);
    if (probe < 0) GTEST_SKIP() << "this file system has no unnamed files";
    close(probe);
    OutputFile file(folder.path() / "out");
    file.write("new");
    EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
    file.commit();
    EXPECT_EQ(read_file(folder.path() / "out"), "new");
}

TEST(ThreadPool, RunsEachTaskOnceWithMoreThreadsThanCores) {
    ThreadPool pool(9);
    for (int count = 0; count < 600; ++count) {
        std::vector<int> runs(count % 40);
        std::vector<int> by_thread(pool.size());
        pool.for_each(std::ssize(runs), [&](int64_t index, int thread) {
            ++runs[index];
            ++by_thread.at(thread);
        });
        ASSERT_EQ(std::ranges::count(runs, 1), runs.size());
        ASSERT_EQ(std::reduce(by_thread.begin(), by_thread.end()), runs.size());
    }
}

TEST(ThreadPool, PassesOnAFailureAndGoesOn) {
    ThreadPool pool(3);
    const auto failing = [](int64_t index, int) {
        if (index == 77) fail("task {}", index);
    };
    EXPECT_TRUE(fails_with([&] { pool.for_each(100, failing); }, {"task 77"}));
    std::atomic<int> count = 0;
    pool.for_each(100, [&](int64_t, int) { ++count; });
    EXPECT_EQ(count, 100);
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
    EXPECT_EQ(numa_nodes(std::vector{0, 1, 5, 9}, root.path()), (std::set{0, 10}));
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
}

}  // namespace
}  // namespace taruca
