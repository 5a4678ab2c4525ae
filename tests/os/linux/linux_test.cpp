#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "os/file.h"
#include "os/shared_library.h"
#include "os/system.h"
#include "support/support.h"

namespace {
int renames_until_killed = -1;
}

// Takes the place of the C library's.
extern "C" int rename(const char* from, const char* to) noexcept {  // NOLINT(readability-inconsistent-*)
    if (renames_until_killed-- == 0) std::raise(SIGKILL);
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

namespace taruca::testing {
namespace {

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

TEST(OutputFile, AKillNeverLeavesOldAndNewFilesBesideTheFirst) {
    const TemporaryFolder folder;
    const auto replace_all = [&](int renames) {
        std::list<OutputFile> files;
        for (const char* name : {"1", "2", "3"}) files.emplace_back(folder.write(name, "old")).write("new");
        renames_until_killed = renames;
        OutputFile::commit_together(files);
    };
    for (int renames = 0; renames < 3; ++renames) {
        EXPECT_EXIT(replace_all(renames), ::testing::KilledBySignal(SIGKILL), "");
        EXPECT_EQ(read_file(folder.path() / "3"), renames > 0 ? "new" : "old");
        EXPECT_FALSE(present(folder.path() / "1"));
    }
    replace_all(-1);
    for (const char* name : {"1", "2", "3"}) EXPECT_EQ(read_file(folder.path() / name), "new");
}

TEST(SharedLibrary, GivesASymbolOrSaysWhatIsAbsent) {
    EXPECT_EQ(reinterpret_cast<double (*)(double)>(library_symbol("libm.so.6", "sqrt"))(9), 3);
    EXPECT_TRUE(fails_with([] { library_symbol("libm.so.6", "no_such_symbol"); }, {"no_such_symbol"}));
    EXPECT_TRUE(fails_with([] { library_symbol("libabsent.so", "sqrt"); }, {"cannot load libabsent.so"}));
    EXPECT_TRUE(library_path().empty());
}

}  // namespace
}  // namespace taruca::testing
