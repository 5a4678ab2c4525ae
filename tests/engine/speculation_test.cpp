#include <cmath>
#include <thread>

#include "engine/rig.h"
#include "engine/speculative/draft_policy.h"
#include "engine/speculative/draft_sampler.h"

namespace taruca::testing {
namespace {

SpeculationSetup head_of(int blocks, int longest) {
    SpeculationSetup setup{Speculation::mtp, longest, false, std::vector(blocks, true)};
    setup.mtp_hidden_for_all_rows.back() = false;
    return setup;
}

class EachDrafter : public ::testing::TestWithParam<Speculation> {};
INSTANTIATE_TEST_SUITE_P(All, EachDrafter,
                         ::testing::Values(Speculation::lookup, Speculation::mtp, Speculation::draft_model));

TEST_P(EachDrafter, NeverChangesAReply) {
    for (const unsigned mix : all_mixes) {
        Coverage coverage;
        for (unsigned seed = 0; seed < 12; ++seed) {
            SCOPED_TRACE(fmt::format("mix {}, seed {}", mix, seed));
            std::mt19937 random(seed * 8 + mix);
            RigOptions options = cramped_options(random, mix);
            options.capacity.output_rows += 4;
            options.mtp_blocks = GetParam() == Speculation::mtp ? 1 + below(random, 2) : 0;
            SpeculationSetup speculation =
                options.mtp_blocks > 0 ? head_of(options.mtp_blocks, 0) : SpeculationSetup{GetParam()};
            speculation.longest = 1 + below(random, 6);
            speculation.adaptive = seed % 4 == 0;
            // Often the same model, or one of another kind, with a shorter context and another vocabulary.
            const RigOptions other =
                seed % 2 == 0 ? options : cramped_options(random, all_mixes[below(random, 7)]);
            FakeExecutor draft(other.capacity, other.window,
                               fake_vocabulary - (seed % 2 == 0 ? 0 : below(random, 3) - 1));
            speculation.draft_model = draft.runnable(*other.context);
            options.adjust = [&](EngineSetup& setup) {
                setup.speculation = speculation;
                setup.model.layout.overlaps = seed % 3 == 1;
            };
            Rig rig(options);
            std::vector<Tokens> texts;
            ASSERT_NO_FATAL_FAILURE(run_random_schedule(rig, random, coverage, texts));
        }
        EXPECT_GT(coverage.accepted, 10);
        EXPECT_GT(coverage.drafted - coverage.accepted, 100);
    }
}

// A wrong head or draft model changes no reply, so their own logits are checked.
TEST(Speculation, TheHeadFollowsItsFormulaThroughWarmUpDraftsAndUpdates) {
    for (const unsigned mix : all_mixes) {
        for (const int blocks : {1, 2}) {
            SCOPED_TRACE(fmt::format("mix {}, {} blocks", mix, blocks));
            std::optional<Rig> rig;
            int wrong = 0;
            SpeculationSetup speculation = head_of(blocks, 4);
            speculation.watcher = [&](std::span<const Token> text, int drafted,
                                      std::span<const float> logits) {
                if (!std::ranges::equal(logits, rig->executor.expected_head_logits(text, drafted))) ++wrong;
            };
            // With few output rows, drafts have all lengths, and some requests go without for a while.
            rig.emplace(
                RigOptions{.capacity = {.rows = 20, .output_rows = 8, .pages = pages_of(mix, {40, 40, 40})},
                           .mtp_blocks = blocks,
                           .adjust = [&](EngineSetup& setup) { setup.speculation = speculation; }});
            for (const Token token : {1, 2, 3}) {
                rig->engine.submit({Tokens{token} + random_tokens(21 * token, token),
                                    40 * token,
                                    {.temperature = 3, .top_k = 0}});
            }
            rig->drain();
            EXPECT_EQ(wrong, 0);
            const Statistics statistics = rig->engine.statistics();
            ASSERT_EQ(statistics.accepted_by_position.size(), 4);
            EXPECT_GT(statistics.accepted_by_position[3], 0);
            EXPECT_LT(statistics.accepted_by_position[0], statistics.drafted_by_position[0]);
        }
    }
}

TEST(Speculation, ADraftModelFollowsTheTextThroughRejections) {
    for (const unsigned mix : all_mixes) {
        FakeExecutor draft({.rows = 20, .pages = pages_of(mix, {40, 40, 40})}, 40, fake_vocabulary);
        int seen = 0;
        const auto watch = [&](std::span<const Token> text, int /*drafted*/, std::span<const float> logits) {
            const Request request;
            FakeExecutor::Plain plain(draft, request);
            std::vector<float> expected;
            for (const Token token : text) expected = plain.read(token);
            ASSERT_TRUE(std::ranges::equal(logits, expected));
            ++seen;
        };
        Rig rig({.capacity = {.pages = {40, 40, 40}}, .window = 9, .adjust = [&](EngineSetup& setup) {
                     setup.speculation = {Speculation::draft_model, 3,    false, {},
                                          draft.runnable(1000),     watch};
                 }});
        for (const int length : {70, 90})
            rig.engine.submit({random_tokens(length, 1), 60, {.temperature = 3}});
        rig.drain();
        EXPECT_GT(seen, 100);
        EXPECT_GT(rig.engine.statistics().accepted_by_position.at(2), 0);
    }
}

TEST(Speculation, AnEqualDraftModelIsAlwaysRightAtAnyTemperature) {
    const Capacity capacity{.pages = {40, 40, 40}};
    FakeExecutor draft(capacity, 40, fake_vocabulary);
    Rig rig({.capacity = capacity, .adjust = [&](EngineSetup& setup) {
                 setup.speculation = {Speculation::draft_model, 4, false, {}, draft.runnable(1000)};
             }});
    const Outcome outcome = *rig.complete({{1, 2, 3}, 101, {.temperature = 2}}).outcome;
    EXPECT_EQ(std::pair(outcome.draft_n, outcome.draft_n_accepted), std::pair(80, 80));
    const Request steered{
        {1, 2, 3}, 101, {.temperature = 4, .mirostat = 2, .mirostat_tau = 2, .mirostat_eta = 1}};
    EXPECT_EQ(rig.complete(steered).outcome->draft_n_accepted, 80);

    draft.tamper = [](const Row&, std::span<float> logits) { logits[0] = NAN; };
    const Request request{{4, 5}, 20};
    EXPECT_EQ(rig.complete(request).tokens, rig.expected(request).tokens);
}

TEST(Speculation, PenaltiesOnTheReplyCountItsDrafts) {
    const Capacity capacity{.pages = {40, 40, 40}};
    FakeExecutor draft(capacity, 40, fake_vocabulary);
    Rig rig({.capacity = capacity, .adjust = [&](EngineSetup& setup) {
                 setup.speculation = {Speculation::draft_model, 4, false, {}, draft.runnable(1000)};
             }});
    const Request request{random_tokens(50, 1), 100, {.frequency_penalty = 100, .penalize_reply_only = true}};
    const Reply reply = rig.complete(request);
    EXPECT_EQ(reply.tokens, rig.expected(request).tokens);
    EXPECT_GT(reply.outcome->draft_n, 50);
    EXPECT_EQ(reply.outcome->draft_n_accepted, reply.outcome->draft_n);
    // So heavy a penalty deals out the vocabulary in rounds.
    for (Token token = 0; token < fake_vocabulary; ++token)
        EXPECT_EQ(std::ranges::count(std::span(reply.tokens).first(6 * fake_vocabulary), token), 6);
}

TEST(Speculation, LookupCopiesAPassageAndFindsItAgainAfterEachEdit) {
    const Tokens passage = random_tokens(300, 1);
    Tokens edited = passage;
    edited[100] ^= 1;
    edited.erase(edited.begin() + 200, edited.begin() + 205);
    Rig rig({.capacity = {.pages = {40}},
             .adjust = [](EngineSetup& setup) { setup.speculation = {Speculation::lookup, 15, false}; }});
    rig.executor.tamper = [&](const Row& row, std::span<float> logits) {
        logits[edited.at(row.index - 299)] = 100;
    };
    EXPECT_EQ(rig.complete({passage, 295}).tokens, edited);
    EXPECT_LT(rig.engine.statistics().steps, 295 / 16 + 16);
}

// Asks for a reply that its own text gives no clue to, and returns how many of its tokens were drafted.
std::pair<int, int> drafts_for_recital(Rig& rig, const Tokens& text, const std::string& salt,
                                       bool use_cache = true) {
    rig.executor.tamper = [&](const Row& row, std::span<float> logits) { logits[text.at(row.index)] = 100; };
    const Outcome outcome =
        *rig.complete({.prompt = {1}, .max_tokens = 200, .use_cache = use_cache, .cache_salt = salt}).outcome;
    return {outcome.draft_n, outcome.draft_n_accepted};
}

TEST(Speculation, LookupRemembersEarlierRequestsOfTheSameSaltAlone) {
    const RigOptions options{.capacity = {.pages = {40}}, .adjust = [](EngineSetup& setup) {
                                 setup.speculation = {Speculation::lookup, 15, false};
                             }};
    const Tokens text = random_tokens(200, 1);
    Rig rig(options);
    const std::pair<int, int> first = drafts_for_recital(rig, text, "a");
    EXPECT_LT(first.second, 30);
    EXPECT_EQ(drafts_for_recital(rig, text, "b", false), first);
    EXPECT_EQ(drafts_for_recital(rig, text, "b"), first);
    EXPECT_EQ(drafts_for_recital(rig, text, "a", false), first);
    const std::pair<int, int> second = drafts_for_recital(rig, text, "a");
    EXPECT_GT(second.second, 175);

    Rig alone(options);
    drafts_for_recital(alone, text, "a");
    EXPECT_EQ(drafts_for_recital(alone, text, "a"), second);
}

TEST(Speculation, AFullLookupOutlastsARequestThatKeepsNothing) {
    Rig rig({.capacity = {.pages = {40}},
             .adjust = [](EngineSetup& setup) { setup.speculation = {Speculation::lookup, 15, false}; }});
    for (unsigned seed = 1; seed <= 12; ++seed) drafts_for_recital(rig, random_tokens(200, seed), "");
    drafts_for_recital(rig, random_tokens(200, 20), "", false);
    EXPECT_GT(drafts_for_recital(rig, random_tokens(200, 12), "").second, 150);
}

TEST(Speculation, LookupLearnsTheOddsOfTokensThatWereNeverDrawn) {
    Experience experience(1 << 20);
    const Tokens prompt{1, 2, 3};
    Odds odds;
    odds.add(7, 0.9F);
    odds.add(8, 0.1F);
    Guesser(prompt).learn(experience, 8, odds);
    Guesser guesser(prompt);
    guesser.restart();
    EXPECT_EQ(guesser.guess(experience, {}).value().token, 7);
    guesser.restart();
    const uint64_t without_seven = ~(uint64_t{1} << 7);
    EXPECT_EQ(guesser.guess(experience, {.allowed = {&without_seven, 1}}).value().token, 8);
}

TEST(Speculation, WhatLookupLearnsIsBoundedAndKeepsTheLatest) {
    constexpr size_t limit = 200'000;
    BySalt<Experience> all;
    std::mt19937 random(1);
    const auto of = [&](const std::string& salt) -> Experience& {
        return all.of(Generation({}, {.prompt = {1}, .lora_scales = std::vector<float>(), .cache_salt = salt},
                                 9, nullptr),
                      limit);
    };
    for (const char* salt : {"a", "b", "c"}) {
        Experience& experience = of(salt);
        Tokens text(700);
        for (int request = 0; request < 20; ++request) {
            for (Token& token : text) token = below(random, 50000);
            Guesser guesser(Tokens{1});
            for (const Token token : text) guesser.learn(experience, token, {{token}, {1}});
            experience.texts.append(text);
            ASSERT_LE(experience.bytes(), limit);
        }
        EXPECT_EQ(experience.texts.at(experience.texts.find(std::span(text).first(40), 0).place), text[40]);
        EXPECT_NE(experience.contexts.find(std::span(text).subspan(697, 2)), nullptr);
        all.shrink_to(limit, 2 * limit + 2);
    }
    EXPECT_GT(of("b").texts.size(), 0);
    EXPECT_EQ(of("a").texts.size(), 0);
}

Generation generation_for(Request request, uint64_t id = 0) {
    request.lora_scales.emplace();
    return {RequestId{id}, std::move(request), 1000, nullptr};
}

struct Ballast {
    size_t size = 0;
    size_t bytes() const { return size; }
};

TEST(Speculation, OneKeysSaltsCrowdOutOnlyEachOther) {
    for (const size_t size : {1, 30'000}) {
        BySalt<Ballast> all;
        const auto of = [&](char key, int salt) -> size_t& {
            const std::string whole = std::string(32, key) + std::to_string(salt);
            return all.of(generation_for({.prompt = {1}, .cache_salt = whole})).size;
        };
        of('a', 0) = 99'000;
        for (int salt = 0; salt < 300; ++salt) {
            of('b', salt) = size;
            all.shrink_to(100'000, 225'000);
        }
        EXPECT_EQ(of('a', 0), 99'000);
        EXPECT_EQ(of('b', 298), size);
        EXPECT_EQ(of('b', 0), 0);
    }
}

TEST(Speculation, ALongSaltIsNotKept) {
    BySalt<Ballast> all;
    for (const size_t length : {4096, 4097}) {
        const auto with_id = [&](uint64_t id) {
            return generation_for({.prompt = {1}, .cache_salt = std::string(length, 's')}, id);
        };
        all.of(with_id(1)).size = 5;
        EXPECT_EQ(all.of(with_id(1)).size, 5);
        EXPECT_EQ(all.of(with_id(2)).size, length == 4096 ? 5 : 0);
    }
}

// A reply of the fake model's tokens, and the parts of a speculator that follow it.
struct DraftRig {
    explicit DraftRig(Request request) : generation(generation_for(std::move(request))) { step(0); }

    static std::vector<float> favouring(Token token, float lead) {
        std::vector<float> logits(fake_vocabulary);
        logits[token] = lead;
        return logits;
    }

    void step(Token token) {
        generation.draft.clear();
        const std::vector<float> logits = favouring(token, 100);
        Part part{&generation, generation.size() - 1, 1};
        generation.advance(part, {.all = logits, .vocabulary = fake_vocabulary}, own);
        lookup.learn(generation);
    }

    // From a drafter that always gives these logits.
    Tokens draft(const std::vector<float>& logits, Thresholds thresholds) {
        generation.draft.clear();
        const Part part{.sequence = &generation, .room = 7};
        sampler.begin(generation, thresholds);
        while (sampler.goes_on(part)) sampler.sample(generation, logits);
        return generation.draft;
    }

    EngineSetup setup{.model = {.vocabulary_size = fake_vocabulary}};
    Lookup lookup{setup, nullptr};
    DraftSampler sampler{setup, nullptr, &lookup};
    Sampler own;
    Generation generation;
};

TEST(Speculation, ADraftGoesOnOnlyWhileTheDrafterIsSure) {
    for (const float temperature : {0.0F, 1.0F}) {
        DraftRig rig({.prompt = {1}, .sampling = {.temperature = temperature, .seed = 1}});
        const Tokens sure = rig.draft(DraftRig::favouring(5, 20), {0.1, 0.2});
        EXPECT_GE(sure.size(), 3);
        EXPECT_EQ(sure, Tokens(sure.size(), 5));
        EXPECT_LT(rig.draft(DraftRig::favouring(5, 0.1F), {0.1, 0.2}).size(), sure.size());
        EXPECT_EQ(rig.draft(DraftRig::favouring(5, 0.1F), {0.9, 0.9}), Tokens());
        EXPECT_EQ(rig.draft(DraftRig::favouring(5, 0.1F), {}).size(), 7);
        EXPECT_EQ(rig.draft(DraftRig::favouring(5, NAN), {}), Tokens());
    }
}

TEST(Speculation, AGreedyDraftHeedsTheRequestsBiases) {
    SamplingOptions sampling{.temperature = 0};
    sampling.biases = {{5, -50}};
    DraftRig rig({.prompt = {1}, .sampling = sampling});
    std::vector<float> logits = DraftRig::favouring(5, 20);
    logits[6] = 10;
    EXPECT_EQ(rig.draft(logits, {0.1, 0.2}).at(0), 6);
}

TEST(Speculation, ACopiedPassageOutweighsADrafterInDoubt) {
    const Tokens passage = Tokens{0} + random_tokens(80, 1);
    DraftRig rig({.prompt = passage, .sampling = {.temperature = 0}});
    for (int index = 1; index < 40; ++index) rig.step(passage[index]);
    EXPECT_EQ(rig.draft(DraftRig::favouring(passage[40] ^ 1, 0.5F), {0.1, 0.2}),
              Tokens(passage.begin() + 40, passage.begin() + 47));
}

TEST(Speculation, LookupRestsWhileItsGuessesCostMoreThanTheySave) {
    struct Slow : Constraint {
        std::span<const uint64_t> allowed() override { return {}; }
        void accept(Token /*token*/) override {}
        std::span<const uint64_t> allowed_after(std::span<const Token> /*draft*/) override {
            std::this_thread::sleep_for(std::chrono::microseconds(10));
            return {};
        }
    };
    const auto guesses = [](double token_seconds) {
        DraftRig rig({.prompt = Tokens(9, 0), .make_constraint = [] { return std::make_unique<Slow>(); }});
        size_t count = 0;
        for (int step = 0; step < 300; ++step) {
            count += rig.lookup.guess(rig.generation, 1, 0, token_seconds).size();
            rig.step(0);
        }
        return count;
    };
    EXPECT_EQ(guesses(1e6), 300);
    EXPECT_EQ(guesses(1e-6), 3);
}

TEST(Speculation, TheDraftsOfSideRequestsLeaveAConversationItsSnapshot) {
    Rig rig({.capacity = {.pages = {100, 0, 12}},
             .adjust = [](EngineSetup& setup) { setup.speculation = {Speculation::lookup, 7, false}; }});
    rig.executor.tamper = [](const Row&, std::span<float> logits) { logits[0] = 100; };
    const Tokens conversation = random_tokens(1500, 1);
    rig.reused_by(conversation);
    for (const Token token : {1, 2}) rig.engine.submit({Tokens(10, token), 60});
    rig.drain();
    EXPECT_GT(rig.engine.statistics().accepted_by_position.at(3), 0);
    EXPECT_EQ(rig.reused_by(conversation + Tokens{1}), 1500);
}

// The policy on a machine whose costs are known, with noise and stalls. Returns its speed over plain
// decoding.
double simulate(double row_cost, double draft_cost, double acceptance) {
    std::mt19937 random(1);
    const auto noisy = [&](double seconds) {
        return seconds * (below(random, 100) == 0 ? 30 : 0.9 + below(random, 200) / 1e3);
    };
    DraftPolicy policy;
    Acceptance record(0.6, 2, 24);
    double seconds = 0;
    int tokens = 0;
    while (tokens < 2000) {
        DraftPolicy::Candidate candidate{.horizon = 128};
        for (int index = 1; index <= 7; ++index)
            candidate.drafted.push_back(std::pow(record.chance(), index));
        const DraftPolicy::Choice choice = policy.choose({&candidate, 1}).front();
        int length = std::min(choice.length, 1);
        while (length < choice.length && candidate.drafted[length] >= choice.thresholds.run) ++length;
        policy.observe_drafting({length, length}, noisy(length * draft_cost));
        policy.observe_step(1 + length, noisy(1 + length * row_cost));
        seconds += 1 + length * (row_cost + draft_cost);
        ++tokens;
        for (int index = 0; index < length; ++index) {
            const bool right = below(random, 1000) < acceptance * 1000;
            record.record(right);
            if (!right) break;
            ++tokens;
        }
    }
    return tokens / seconds;
}

TEST(DraftPolicy, TakesTheBetterSource) {
    DraftPolicy policy;
    for (int step = 0; step < 100; ++step) {
        policy.observe_step(1 + step % 8, 1 + 0.03 * (step % 8));
        policy.observe_drafting({1, 1 + step % 4}, 0.05 + 0.005 * (step % 4));
    }
    const std::vector head{0.8, 0.64, 0.5};
    const auto choice_beside = [&](std::vector<double> looked_up) {
        const DraftPolicy::Candidate candidate{head, std::move(looked_up), 128};
        const DraftPolicy::Choice choice = policy.choose({&candidate, 1}).front();
        return std::pair(choice.length, choice.looked_up);
    };
    EXPECT_EQ(choice_beside(std::vector(15, 0.95)), std::pair(15, true));
    EXPECT_EQ(choice_beside({0.3}), std::pair(3, false));
}

TEST(DraftPolicy, LearnsOfARowThatCostsMoreThanThoseBefore) {
    const auto cost = [](int rows) { return 1 + 0.04 * (rows - 1) + (rows > 8 ? 0.4 : 0); };
    // The mean number of rows in the later steps.
    const auto rows_for = [&](int sequences, double chance) {
        std::mt19937 random(1);
        DraftPolicy policy;
        DraftPolicy::Candidate candidate{.horizon = 128};
        for (int index = 1; index <= 15; ++index) candidate.looked_up.push_back(std::pow(chance, index));
        double total = 0;
        for (int step = 0; step < 600; ++step) {
            int rows = sequences;
            for (const DraftPolicy::Choice& choice : policy.choose(std::vector(sequences, candidate)))
                rows += choice.length;
            policy.observe_step(rows, cost(rows) * (0.95 + below(random, 100) / 1e3));
            if (step >= 400) total += rows;
        }
        return total / 200;
    };
    EXPECT_LT(rows_for(8, 0.3), 8.1);
    EXPECT_NEAR(rows_for(4, 0.4), 8, 0.5);
    EXPECT_GT(rows_for(1, 0.99), 15);
}

TEST(DraftPolicy, CopiesASurePassageThoughLongStepsOnceStalled) {
    DraftPolicy policy;
    for (int step = 0; step < 320; ++step) policy.observe_step(1 + step % 16, step % 16 < 8 ? 1 : 3);
    const DraftPolicy::Candidate candidate{{}, std::vector(15, 0.95), 128};
    EXPECT_EQ(policy.choose({&candidate, 1}).front().length, 15);
}

TEST(DraftPolicy, ComesCloseToTheBestFixedLengthWhateverTheCosts) {
    for (const double row_cost : {0.02, 0.15, 0.5, 1.0}) {
        for (const double draft_cost : {0.05, 0.3, 1.0}) {
            for (const double acceptance : {0.0, 0.5, 0.8, 0.95}) {
                double best = 1;
                double tokens = 1;
                for (int length = 1; length <= 7; ++length) {
                    tokens += std::pow(acceptance, length);
                    best = std::max(best, tokens / (1 + length * (row_cost + draft_cost)));
                }
                EXPECT_GT(simulate(row_cost, draft_cost, acceptance), std::max(0.97, 0.85 * best))
                    << row_cost << " " << draft_cost << " " << acceptance;
            }
        }
    }
}

}  // namespace
}  // namespace taruca::testing
