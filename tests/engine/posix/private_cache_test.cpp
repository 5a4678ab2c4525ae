#include "engine/rig.h"

namespace taruca::testing {
namespace {

TEST(Cache, OnlyItsOwnerMayReadItsFiles) {
    using std::filesystem::perms;
    const TemporaryFolder temporary;
    const std::filesystem::path folder = temporary.path() / "pages";
    Rig({.capacity = {.pages = {400}},
         .adjust = [&](EngineSetup& setup) { setup.disk = {folder, 1 << 30, {0}}; }})
        .complete({.prompt = random_tokens(300, 1), .max_tokens = 20});
    EXPECT_EQ(std::filesystem::status(folder).permissions(), perms::owner_all);
    ASSERT_FALSE(std::filesystem::is_empty(folder));
    for (const auto& file : std::filesystem::directory_iterator(folder))
        EXPECT_EQ(file.status().permissions(), perms::owner_read | perms::owner_write);
}

}  // namespace
}  // namespace taruca::testing
