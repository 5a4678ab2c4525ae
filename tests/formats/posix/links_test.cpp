#include "formats/gguf/gguf.h"
#include "formats/model_path.h"
#include "os/file.h"
#include "support/support.h"

namespace taruca::testing {
namespace {

TEST(Shards, AreFoundBesideALinkAndNotBesideItsTarget) {
    const TemporaryFolder folder;
    for (const std::string digit : {"1", "2", "3"}) {
        const std::string name = "split-0000" + digit + "-of-00003.gguf";
        std::filesystem::create_symlink(
            folder.write("blob" + digit, read_file("tests/data/model_files/" + name)), folder.path() / name);
    }
    EXPECT_EQ(read_gguf(identify_model(folder.path()).path).tensors.size(), 3);
}

}  // namespace
}  // namespace taruca::testing
