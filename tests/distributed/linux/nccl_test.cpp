#include "distributed/nccl.h"

#include <cmath>
#include <random>
#include <thread>

#include "support/support.h"

namespace taruca::distributed {
namespace {

TEST(Nccl, ASumHasTheSameBitsOnEveryRankAndInAnyBatch) {
    ASSERT_TRUE(Nccl::is_installed());
    constexpr size_t count = 256;
    for (const int ranks : {2, 4, 8}) {
        std::mt19937 random(ranks);
        std::vector terms(ranks, std::vector<float>(count));
        std::vector<double> expected(count);
        for (std::vector<float>& own : terms) {
            for (size_t index = 0; index < count; ++index)
                expected[index] += own[index] = std::normal_distribution<float>()(random);
        }
        std::vector together = terms;
        std::vector apart = terms;
        const NcclId id = Nccl::make_id();
        std::vector<std::jthread> threads(ranks);
        for (int rank = 0; rank < ranks; ++rank) {
            threads[rank] = std::jthread([&, rank] {
                Nccl nccl(id, rank, ranks);
                nccl.add_up(nullptr, terms[rank], together[rank]);
                for (size_t first = 0; first < count; first += 32) {
                    const std::span row = std::span(apart[rank]).subspan(first, 32);
                    nccl.add_up(nullptr, row, row);
                }
            });
        }
        threads.clear();
        for (size_t index = 0; index < count; ++index) EXPECT_NEAR(together[0][index], expected[index], 1e-5);
        EXPECT_TRUE(together == std::vector(ranks, together[0]));
        EXPECT_TRUE(apart == together);
    }
}

}  // namespace
}  // namespace taruca::distributed
