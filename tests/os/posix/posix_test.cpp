#include <array>

#include "os/child_process.h"
#include "support/support.h"

namespace taruca::testing {
namespace {

TEST(ChildProcess, ReadsItsInputAndTellsHowItEnded) {
    const Descriptor input = Descriptor::holding("words");
    ChildProcess child(std::to_array<const char*>({"sh", "-c", "cat >&2; exit 3", nullptr}), input);
    EXPECT_FALSE(child.wait());
    EXPECT_EQ(child.messages(4), "word");
    const auto absent = std::to_array<const char*>({"no-such-program", nullptr});
    EXPECT_TRUE(fails_with([&] { ChildProcess(absent, input).wait(); }, {"cannot run no-such-program"}));
}

TEST(ChildProcess, HasItsLimits) {
    ChildProcess child(std::to_array<const char*>({"sh", "-c", "ulimit -t", nullptr}),
                       Descriptor::holding(""), ChildProcess::Limits{20, 2'000'000'000});
    EXPECT_EQ(child.read_output(10), "20\n");
}

}  // namespace
}  // namespace taruca::testing
