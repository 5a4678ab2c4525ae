#include "os/weights.h"

namespace taruca::testing {
namespace {

namespace fs = std::filesystem;

TEST_F(Weights, AreRefusedOnceTheFileIsRewritten) {
    overwrite_a_byte();
    EXPECT_TRUE(has_changed());
}

TEST_F(Weights, AreRefusedOnceTheFileIsCut) {
    fs::resize_file(path, 20'000);
    const DirectReads reads;
    EXPECT_TRUE(has_changed());
}

TEST_F(Weights, AreRefusedForGoodThoughTheWriterSetsTheTimeBack) {
    const auto time = fs::last_write_time(path);
    overwrite_a_byte();
    fs::last_write_time(path, time);
    EXPECT_TRUE(has_changed());
    fs::permissions(path, fs::perms::owner_all);
    EXPECT_TRUE(has_changed());
}

TEST_F(Weights, OutliveAChangeOfModeARenameAndAReplacement) {
    const DirectReads reads;
    const fs::path moved = folder.path() / "moved";
    let_time_pass();
    fs::permissions(path, fs::perms::owner_all);
    EXPECT_TRUE(reads_well());
    fs::rename(path, moved);
    EXPECT_TRUE(reads_well());
    fs::rename(folder.write("new", "other weights"), moved);
    EXPECT_TRUE(reads_well());
}

}  // namespace
}  // namespace taruca::testing
