#include <fcntl.h>
#include <unistd.h>

#include "os/weights.h"

namespace taruca::testing {
namespace {

TEST_F(Weights, ComeFromThePageCacheIfItHasThemAndOtherwiseLeaveItAlone) {
    const DirectReads reads;
    EXPECT_TRUE(reads_well());
    EXPECT_EQ(reads.bytes(), 0U);

    ASSERT_EQ(fdatasync(input->descriptor().number()), 0);
    ASSERT_EQ(posix_fadvise(input->descriptor().number(), 0, 0, POSIX_FADV_DONTNEED), 0);
    EXPECT_TRUE(reads_well());
    const uint64_t once = reads.bytes();
    if (once == 0) GTEST_SKIP() << "the temporary folder is in memory, or has no direct I/O";
    EXPECT_TRUE(reads_well());
    EXPECT_EQ(reads.bytes(), 2 * once);
    EXPECT_TRUE(read(200'001, 100'000) == contents.substr(200'001));
    EXPECT_TRUE(fails_with([&] { read(200'002, 100'000); }, {"ends at byte 300001"}));
}

TEST(WeightFile, FallsBackWhereTheFileSystemRefuses) {
    const auto input = std::make_shared<const InputFile>("/proc/self/smaps");
    const int direct = open("/proc/self/smaps", O_RDONLY | O_DIRECT | O_CLOEXEC);
    if (direct >= 0) close(direct);
    ASSERT_LT(direct, 0) << "this test needs a file system with no direct I/O";
    const DirectReads reads;
    std::string read(20'000, 0);
    WeightFile(input).read(0, bytes_of(read));
    EXPECT_NE(read.find("Rss:", 15'000), std::string::npos);
    EXPECT_EQ(reads.bytes(), 0U);
}

}  // namespace
}  // namespace taruca::testing
