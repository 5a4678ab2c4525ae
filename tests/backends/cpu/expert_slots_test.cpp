#include "backends/cpu/expert_slots.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace taruca::cpu {
namespace {

constexpr int experts = 16;

bool never(int /*expert*/) {
    return false;
}

// One row that chooses one expert. True if the cache had it.
bool use(ExpertSlots& slots, int expert) {
    std::vector<int> uses(experts);
    uses[expert] = 1;
    slots.observe(uses, 1);
    if (slots.holds(expert)) return true;
    EXPECT_TRUE(slots.admit(expert, never));
    return false;
}

std::set<int> holders(const ExpertSlots& slots) {
    std::set<int> held;
    for (int expert = 0; expert < experts; ++expert) {
        if (slots.holds(expert)) held.insert(expert);
    }
    return held;
}

TEST(ExpertSlots, OfEquallyFrequentExpertsTheOldestGoes) {
    ExpertSlots slots(experts, 3);
    for (const int expert : {7, 2, 9, 4}) use(slots, expert);
    EXPECT_EQ(holders(slots), (std::set{2, 9, 4}));
}

TEST(ExpertSlots, AFavouriteOutlastsExpertsThatAreUsedOnce) {
    ExpertSlots slots(experts, 2);
    for (int row = 0; row < 10; ++row) use(slots, 0);
    for (int expert = 1; expert < 8; ++expert) use(slots, expert);
    EXPECT_EQ(holders(slots), (std::set{0, 7}));
}

TEST(ExpertSlots, AnOldFavouriteGivesWayToNewOnes) {
    ExpertSlots slots(experts, 2);
    for (int row = 0; row < 10000; ++row) use(slots, 0);
    for (int row = 0; row < 200; ++row) use(slots, 1 + row % 2);
    EXPECT_EQ(holders(slots), (std::set{1, 2}));
}

TEST(ExpertSlots, APromptLeavesEachExpertWorthItsShareOfTheRows) {
    ExpertSlots slots(4, 2);
    slots.observe(std::vector{1, 0, 0, 0}, 1);
    slots.observe(std::vector{0, 1024, 2048, 4096}, 4096);
    for (const auto& [expert, share] : {std::pair{0, 0.0}, {1, 0.25}, {2, 0.5}, {3, 1.0}})
        EXPECT_NEAR(slots.worth(expert), share, 1e-6);
}

TEST(ExpertSlots, ABusyExpertKeepsItsSlot) {
    ExpertSlots slots(experts, 2);
    for (const int expert : {3, 5}) use(slots, expert);
    EXPECT_FALSE(slots.admit(8, [](int) { return true; }));
    EXPECT_EQ(holders(slots), (std::set{3, 5}));
    EXPECT_TRUE(slots.admit(8, [](int expert) { return expert == 3; }));
    EXPECT_EQ(holders(slots), (std::set{3, 8}));
}

TEST(ExpertSlots, AnEmptiedSlotIsFilledFirstAndNoSlotIsShared) {
    ExpertSlots slots(experts, 5);
    std::mt19937 random(1);
    for (int turn = 0; turn < 2000; ++turn) {
        const auto expert = static_cast<int>(random() % experts);
        const size_t before = holders(slots).size();
        if (use(slots, expert)) {
            if (turn % 3 == 0) slots.evict(expert);
        } else {
            ASSERT_EQ(holders(slots).size(), std::min<size_t>(before + 1, 5));
        }
        std::set<int> taken;
        for (const int holder : holders(slots)) {
            const int slot = slots.table()[holder];
            ASSERT_TRUE(slot >= 0 && slot < 5 && taken.insert(slot).second);
        }
    }
}

}  // namespace
}  // namespace taruca::cpu
