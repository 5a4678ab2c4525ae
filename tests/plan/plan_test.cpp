#include "plan/plan.h"

#include "support/support.h"

namespace taruca {
namespace {

TEST(Plan, DropsRowsAfterTheLastCacheWriteAndReusesBuffers) {
    Plan plan;
    const ValueId stream = plan.add_value(8);
    plan.operations.emplace_back(Embed{{}, stream});
    ValueId queries{};
    for (int layer = 0; layer < 10; ++layer) {
        queries = plan.add_value(8);
        const ValueId keys = plan.add_value(4);
        const ValueId values = plan.add_value(4);
        const ValueId attended = plan.add_value(8);
        plan.operations.emplace_back(Project{{stream}, {{{}, queries}, {{}, keys}, {{}, values}}});
        plan.operations.emplace_back(PrepareAttention{queries, keys, values});
        plan.operations.emplace_back(Attend{.queries = queries, .output = attended});
        plan.operations.emplace_back(Project{{attended}, {{{}, stream, true}}});
    }
    const ValueId logits = plan.add_value(1000);
    plan.operations.emplace_back(Project{{stream}, {{{}, logits}}});
    plan.finish(logits);

    const auto& keep = std::get<KeepOutputRows>(plan.operations[plan.operations.size() - 4]);
    EXPECT_EQ(keep.values, (std::vector{stream, queries}));
    ASSERT_EQ(plan.buffers.size(), 6U);
    for (int buffer = 0; buffer < 6; ++buffer) {
        EXPECT_EQ(plan.buffers[buffer].output_rows_only, buffer == plan.values[logits].buffer);
    }
}

TEST(Plan, KeepsAllRowsUntilTheHiddenValueAndGivesLaterPassesFullBuffers) {
    Plan plan;
    for (const bool all_rows : {true, false}) {
        const ValueId stream = plan.add_value(8);
        const ValueId hidden = plan.add_value(8);
        const ValueId logits = plan.add_value(100);
        const ValueId early = plan.add_value(100);
        if (!all_rows) plan.operations.emplace_back(Embed{{}, early});
        plan.operations.emplace_back(Embed{{}, stream});
        plan.operations.emplace_back(Convolve{stream});
        plan.operations.emplace_back(Combine{{stream}, hidden});
        plan.operations.emplace_back(Project{{stream}, {{{}, logits}}});
        plan.finish(logits, Hidden{hidden, all_rows});

        const int keep = plan.passes.back().end - (all_rows ? 2 : 3);
        EXPECT_EQ(std::get<KeepOutputRows>(plan.operations[keep]).values, std::vector{stream});
        EXPECT_NE(plan.values[hidden].buffer, plan.values[stream].buffer);
        EXPECT_FALSE(plan.buffers[plan.values[all_rows ? hidden : early].buffer].output_rows_only);
    }
    EXPECT_EQ(plan.passes[1].begin, plan.passes[0].end);
}

}  // namespace
}  // namespace taruca
