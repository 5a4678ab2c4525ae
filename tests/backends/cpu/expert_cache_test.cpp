// The expert cache through the executor, on a plan whose reads can be counted and made to fail.
#include <atomic>
#include <random>

#include "backends/cpu/cpu_backend.h"
#include "base/error.h"
#include "support/support.h"

namespace taruca::cpu {
namespace {

using testing::fails_with;
using Floats = std::vector<float>;

constexpr int model_width = 48;
constexpr int vocabulary = 50;
constexpr int layers = 3;
constexpr int expert_count = 12;
constexpr int used = 3;

class Mixture {
public:
    explicit Mixture(int hidden = 70) {
        const ValueId stream = plan.add_value(model_width);
        plan.operations.emplace_back(Embed{matrix({model_width, vocabulary}, 1), stream});
        for (int layer = 0; layer < layers; ++layer) {
            const Input input{stream, Norm{model_width, 1e-5F}};
            const Route route{plan.add_value(expert_count), true, plan.add_value(used), plan.add_value(used)};
            plan.operations.emplace_back(
                Project{input, {{{matrix({model_width, expert_count}, 0.2F)}, route.logits}}});
            plan.operations.emplace_back(route);
            plan.operations.emplace_back(Experts{input, route.choices, route.weights,
                                                 stack(model_width, hidden), stack(model_width, hidden),
                                                 stack(hidden, model_width), stream});
        }
        plan.finish(stream);
    }

    // With room for so many slots in each layer beyond the least, or with all experts held.
    std::unique_ptr<Executor> load(std::optional<int> more_slots, int threads = 2) const {
        const auto backend = make_cpu_backend(threads);
        const Footprint footprint = backend->footprint(plan, {});
        Capacity capacity;
        if (more_slots)
            capacity.expert_cache =
                footprint.min_expert_cache + footprint.experts * *more_slots / expert_count;
        return backend->load(plan, capacity);
    }

    Plan plan;
    std::atomic<int> reads = 0;
    std::atomic<int> reads_until_fault = -1;
    std::atomic<bool> broken = false;
    std::atomic<bool> fail_late = false;  // the next read fails, but only once another has succeeded
    std::atomic<bool> has_read = false;

private:
    MatrixId matrix(const std::vector<int64_t>& shape, float reach) {
        Floats values(Tensor{.shape = shape}.row_count() * shape[0]);
        for (float& value : values) value = reach * (static_cast<float>(random_() % 2001) / 1000 - 1);
        return plan.matrices.add(tensor_from_floats("matrix", shape, values));
    }

    // Experts are weak, as in a trained model, so that a layer changes the stream only a little.
    Linear stack(int inputs, int outputs) {
        const MatrixId id = matrix({inputs, outputs, expert_count}, 0.02F);
        plan.matrices[id].read = [this, read = plan.matrices[id].read](int64_t row,
                                                                       std::span<std::byte> bytes) {
            ++reads;
            const bool is_late = fail_late.exchange(false);
            if (is_late) has_read.wait(false);
            if (reads_until_fault-- == 0 || broken || is_late) fail("the disk is on fire");
            read(row, bytes);
            has_read = true;
            has_read.notify_all();
        };
        return {id};
    }

    std::mt19937 random_{1};
};

Floats run(Executor& executor, int first_token, int rows) {
    Batch batch{.sequences = {{}}};
    for (int row = 0; row < rows; ++row)
        batch.rows.push_back(text_row((first_token + 7 * row) % vocabulary, 0, row, true));
    const auto result = executor.run(batch);
    return {result.begin(), result.end()};
}

TEST(ExpertCache, GivesTheBitsOfHeldExpertsAtAnySizeOfCacheAndBatch) {
    const Mixture model;
    const auto held = model.load({});
    for (const int more_slots : {0, 1, 4, expert_count}) {
        for (const int threads : {1, 3}) {
            const auto cached = model.load(more_slots, threads);
            for (int token = 0; const int rows : {1, 1, 2, 60, 1, 5, 32, 33, 1, 1}) {
                ++token;
                ASSERT_EQ(run(*cached, token, rows), run(*held, token, rows))
                    << more_slots << " more slots, " << threads << " threads, " << rows << " rows";
            }
        }
    }
}

TEST(ExpertCache, ReadsALargeExpertInPieces) {
    Mixture model(9000);
    const Floats expected = run(*model.load({}), 0, 2);
    model.reads = 0;
    EXPECT_EQ(run(*model.load(0), 0, 2), expected);
    EXPECT_GE(model.reads, 2 * 3 * layers * used);
}

TEST(ExpertCache, ReadsNothingAtLoadAndEachExpertOnceIfThereIsRoom) {
    Mixture model;
    const auto cached = model.load(expert_count);
    EXPECT_EQ(model.reads, 0);
    for (int pass = 0; pass < 3; ++pass) run(*cached, pass, vocabulary);
    EXPECT_EQ(model.reads, 3 * layers * expert_count);
}

TEST(ExpertCache, APromptReadsEachMissingExpertOnceHoweverFewTheSlots) {
    Mixture model;
    const auto cached = model.load(0);
    run(*cached, 0, vocabulary);
    EXPECT_EQ(model.reads.exchange(0), 3 * layers * expert_count);
    run(*cached, 0, vocabulary);
    EXPECT_EQ(model.reads, 3 * layers * (expert_count - 2));
}

TEST(ExpertCache, PredictsTheNextLayersChoices) {
    const Mixture model;
    auto cached = model.load(expert_count);
    run(*cached, 0, 1);
    ::testing::internal::CaptureStderr();
    cached.reset();
    // All but the first layer's.
    const std::string log = ::testing::internal::GetCapturedStderr();
    EXPECT_NE(log.find("of 9 experts needed, 0% were in the cache and 67% more were prefetched; 9 were read"),
              std::string::npos)
        << log;
}

TEST(ExpertCache, AFailedReadFailsItsStepOrNothingAndNeverChangesAResult) {
    Mixture model;
    const auto held = model.load({});
    for (const int more_slots : {0, 3}) {
        const auto cached = model.load(more_slots);
        int failures = 0;
        for (int turn = 0; turn < 200; ++turn) {
            const int rows = turn % 5 == 0 ? 40 : 1 + turn % 2;
            const Floats expected = run(*held, turn, rows);
            model.reads_until_fault = turn % 2 == 0 ? turn % 23 : -1;
            try {
                ASSERT_EQ(run(*cached, turn, rows), expected) << "turn " << turn;
            } catch (const Error& error) {
                EXPECT_STREQ(error.what(), "the disk is on fire");
                ++failures;
            }
        }
        EXPECT_GE(failures, 20);  // the prompts' reads are all needed
    }
}

TEST(ExpertCache, RecoversWhenTheDiskDoes) {
    Mixture model;
    const Floats expected = run(*model.load({}), 0, 40);
    const auto cached = model.load(1);
    model.broken = true;
    for (int turn = 0; turn < 5; ++turn)
        EXPECT_TRUE(fails_with([&] { run(*cached, turn, 40); }, {"on fire"}));
    model.broken = false;
    EXPECT_EQ(run(*cached, 0, 40), expected);
}

TEST(ExpertCache, AnEarlierStepsFailedReadDoesNotFailTheNext) {
    Mixture model;
    const Floats expected = run(*model.load({}), 0, 40);
    for (int turn = 0; turn < 10; ++turn) {
        const auto cached = model.load(expert_count);
        model.has_read = false;
        model.broken = model.fail_late = true;
        EXPECT_TRUE(fails_with([&] { run(*cached, 0, 40); }, {"on fire"}));
        model.broken = false;
        EXPECT_EQ(run(*cached, 0, 40), expected);
    }
}

TEST(ExpertCache, AStackThatServesInAnotherWayIsHeldWhole) {
    Mixture model;
    const auto backend = make_cpu_backend(1);
    const uint64_t all = backend->footprint(model.plan, {}).experts;
    auto& last = std::get<Experts>(model.plan.operations.back());
    const auto first =
        std::ranges::find(model.plan.operations, model.plan.operations.back().index(), &Operation::index);
    last.up = std::get<Experts>(*first).up;
    EXPECT_EQ(backend->footprint(model.plan, {}).experts, all / layers * (layers - 2));
    EXPECT_EQ(run(*model.load(0), 0, 20), run(*model.load({}), 0, 20));
}

}  // namespace
}  // namespace taruca::cpu
