#include <cmath>

#include "engine/rig.h"
#include "engine/sampling/sampler.h"

namespace taruca::testing {
namespace {

TEST(Engine, RepliesDoNotDependOnCompanyCacheOrPreemption) {
    for (const unsigned mix : all_mixes) {
        Coverage coverage;
        for (unsigned seed = 0; seed < 40; ++seed) {
            SCOPED_TRACE(fmt::format("mix {}, seed {}", mix, seed));
            std::mt19937 random(seed * 8 + mix);
            Rig rig(cramped_options(random, mix));
            std::vector<Tokens> texts;
            ASSERT_NO_FATAL_FAILURE(run_random_schedule(rig, random, coverage, texts));
        }
        // The workloads reach what they are meant to test.
        EXPECT_GT(coverage.preemptions, 10);
        EXPECT_GT(coverage.reused, 1000);
        EXPECT_GT(coverage.cancelled, 20);
    }
}

TEST(Engine, ImagesAreReadWholeAndShiftThePositionsAfterThem) {
    for (const unsigned mix : all_mixes) {
        Coverage coverage;
        for (unsigned seed = 0; seed < 20; ++seed) {
            SCOPED_TRACE(fmt::format("mix {}, seed {}", mix, seed));
            std::mt19937 random(seed * 8 + mix);
            RigOptions options = cramped_options(random, mix);
            options.images = true;
            options.capacity.rows = std::max(options.capacity.rows, image_rows);
            if (options.capacity.pages.windowed > 0) ++options.capacity.pages.windowed;
            Rig rig(options);
            std::vector<Tokens> texts;
            ASSERT_NO_FATAL_FAILURE(run_random_schedule(rig, random, coverage, texts));
        }
        EXPECT_GT(coverage.reused, 300);
    }
}

TEST(Engine, LongRopeFollowsTheLengthOfEachTextWhateverElseRuns) {
    for (const unsigned mix : all_mixes) {
        Coverage coverage;
        for (unsigned seed = 0; seed < 12; ++seed) {
            SCOPED_TRACE(fmt::format("mix {}, seed {}", mix, seed));
            std::mt19937 random(seed * 8 + mix);
            RigOptions options = cramped_options(random, mix);
            options.capacity.output_rows += 4;
            options.short_context = 1 + below(random, 90);
            FakeExecutor draft(options.capacity, options.window, fake_vocabulary);
            draft.short_context = options.short_context + (seed % 2 == 0 ? 0 : 9);
            const Speculation kind =
                std::array{Speculation::off, Speculation::lookup, Speculation::draft_model}[seed % 3];
            options.adjust = [&](EngineSetup& setup) {
                setup.speculation = {kind, 4, false, {}, draft.runnable(*options.context)};
            };
            Rig rig(options);
            std::vector<Tokens> texts;
            ASSERT_NO_FATAL_FAILURE(run_random_schedule(rig, random, coverage, texts));
        }
        EXPECT_GT(coverage.reused, 100);
        EXPECT_GT(coverage.accepted, 10);
    }
}

TEST(Engine, ATextThatOutgrowsTheShortContextIsComputedAgainOnceAndBothAreCached) {
    Rig rig(RigOptions{.capacity = {.pages = {.full = 20}}, .short_context = 50});
    const Tokens prompt = random_tokens(40, 1);
    const Reply reply = rig.complete({prompt, 30});
    EXPECT_EQ(rig.executor.rows_run, 50 + 69);
    EXPECT_EQ(rig.reused_by(prompt), 39);
    EXPECT_EQ(rig.reused_by(prompt + reply.tokens), 69);
}

TEST(Engine, RefusesAnImageThatNoStepCanHold) {
    Rig rig({.rows = 8, .pages = {.full = 2}});
    const EmbeddingSpan image{1, 1, std::make_shared<std::vector<float>>(9), true};
    EXPECT_TRUE(
        fails_with([&] { rig.engine.submit({.prompt = random_tokens(20, 1), .embeddings = {image}}); },
                   {"9 rows", "holds 8"}));
}

TEST(Engine, RepliesAreTheSameWhenLogitsStayOnADevice) {
    Coverage coverage;
    int draws = 0;
    for (unsigned seed = 0; seed < 30; ++seed) {
        SCOPED_TRACE(seed);
        std::mt19937 random(seed);
        RigOptions options = cramped_options(random, 7);
        options.adjust = [](EngineSetup& setup) { setup.speculation = {Speculation::lookup, 3, false}; };
        Rig rig(options);
        rig.executor.keeps_logits = true;
        std::vector<Tokens> texts;
        ASSERT_NO_FATAL_FAILURE(run_random_schedule(rig, random, coverage, texts));
        draws += rig.executor.draws_made;
    }
    EXPECT_GT(draws, 500);
    EXPECT_GT(coverage.accepted, 10);
}

TEST(Engine, ReusesExactlyTheLongestCommonPrefix) {
    std::mt19937 random(1);
    Rig rig(Capacity{.pages = {2000}});
    std::vector<Tokens> computed;
    for (int turn = 0; turn < 200; ++turn) {
        const Tokens prompt = related_prompt(random, computed, 400);
        int64_t longest = 0;
        for (const Tokens& text : computed) {
            longest = std::max<int64_t>(longest, std::ranges::mismatch(prompt, text).in1 - prompt.begin());
        }
        longest = std::min<int64_t>(longest, std::ssize(prompt) - 1);
        const int rows_before = rig.executor.rows_run;
        const Reply reply = rig.complete({prompt, 1 + below(random, 10)});
        computed.push_back(prompt + reply.tokens);
        computed.back().pop_back();  // the last token is never run
        ASSERT_EQ(reply.outcome->reused_tokens, longest);
        ASSERT_EQ(rig.executor.rows_run - rows_before, std::ssize(computed.back()) - longest);
    }
}

TEST(Engine, EvictsTheEndOfTheLeastRecentlyUsedText) {
    Rig rig(Capacity{.pages = {7}});
    const Tokens first = Tokens{1} + random_tokens(95, 1);
    const Tokens second = Tokens{2} + random_tokens(95, 2);
    rig.reused_by(first);
    rig.reused_by(second);
    EXPECT_EQ(rig.reused_by(first), 95);
    rig.reused_by(Tokens{3} + random_tokens(63, 3));  // one page is free, and the other is evicted
    EXPECT_EQ(rig.reused_by(first + Tokens{0}), 96);  // evicts one more
    EXPECT_EQ(rig.reused_by(second), 32);
}

TEST(Engine, APartlySharedPageIsReusedEvenWithNoPageToSpare) {
    Rig rig(Capacity{.pages = {1}});
    rig.complete({random_tokens(20, 1), 0});
    const Request request{random_tokens(25, 1), 5};
    const Reply reply = rig.complete(request);
    EXPECT_EQ(reply.outcome->reused_tokens, 20);
    EXPECT_EQ(reply.tokens, rig.expected(request).tokens);
}

TEST(Engine, AConversationTouchesOnlyThePagesThatItNeeds) {
    Rig rig(Capacity{.pages = {1000}});
    Tokens text;
    for (unsigned turn = 0; turn < 20; ++turn) {
        text = text + random_tokens(9, turn);
        text = text + rig.complete({text, 7}).tokens;
    }
    EXPECT_LE(*rig.executor.written.full.rbegin(), std::ssize(text) / page_positions + 1);
}

TEST(Engine, DecodeRowsGoFirstAndPromptsFillTheRest) {
    Rig rig(Capacity{.rows = 50, .pages = {20}});
    const RequestId stream = rig.engine.submit({{1}, 100});
    rig.step();
    const RequestId reader = rig.engine.submit({Tokens{2} + random_tokens(99, 1), 1});
    rig.step();
    EXPECT_EQ(rig.engine.last_rows().size(), 50);
    EXPECT_EQ(rig.engine.last_rows().front().index, 1);
    rig.step(10);
    EXPECT_EQ(rig.engine.last_rows().size(), 11);
    EXPECT_FALSE(rig.replies.contains(reader));
    rig.step();
    EXPECT_EQ(rig.engine.last_rows().size(), 1 + 100 - 49 - 10);
    EXPECT_EQ(rig.replies[stream].tokens.size(), 4);
    EXPECT_EQ(rig.replies[reader].tokens.size(), 1);
}

TEST(Engine, RunningRequestsShareTheirPages) {
    Rig rig(Capacity{.pages = {3 + 4}});
    const Tokens system = random_tokens(96, 1);
    rig.engine.submit({system + Tokens{0}, 20});
    rig.step();
    for (const Token token : {1, 2, 3}) rig.engine.submit({system + Tokens{token}, 20});
    rig.step();
    EXPECT_EQ(rig.engine.last_rows().size(), 4);
}

TEST(Engine, CancellingKeepsWhatWasComputed) {
    Rig rig(Capacity{.rows = 45, .pages = {10}});
    const Tokens prompt = random_tokens(200, 1);
    const RequestId id = rig.engine.submit({prompt});
    rig.step();
    rig.step();
    EXPECT_EQ(rig.engine.cancel(id)->outcome->finish, Finish::cancelled);
    EXPECT_FALSE(rig.engine.cancel(id));
    EXPECT_TRUE(rig.engine.step().empty());
    EXPECT_EQ(rig.reused_by(prompt), 90);
}

TEST(Engine, AReplyIsClampedToTheContext) {
    Rig rig(Capacity{.pages = {2}});
    const Reply reply = rig.complete({random_tokens(60, 1), 1000});
    EXPECT_EQ(reply.tokens.size(), 4);
    EXPECT_EQ(reply.outcome->finish, Finish::context_full);
    EXPECT_EQ(rig.complete({random_tokens(60, 1), 4}).outcome->finish, Finish::max_tokens);
    EXPECT_TRUE(rig.complete({random_tokens(64, 1)}).tokens.empty());
}

TEST(Engine, RefusesBadRequests) {
    Rig rig(Capacity{.pages = {2}});
    EXPECT_EQ(testing::error_kind_of([&] { rig.engine.submit({Tokens(65)}); }), ErrorKind::too_long);
    EXPECT_TRUE(fails_with([&] { rig.engine.submit({Tokens(65)}); }, {"65 tokens", "is 64"}));
    EXPECT_TRUE(fails_with([&] { rig.engine.submit({}); }, {"empty"}));
    EXPECT_TRUE(fails_with([&] { rig.engine.submit({{16}}); }, {"token 16", "0 to 15"}));
    EXPECT_TRUE(fails_with([&] { rig.engine.submit({{-1}}); }, {"token -1"}));
    EXPECT_TRUE(fails_with([&] { rig.engine.submit({{1}, -2}); }, {"-2"}));
    EXPECT_TRUE(fails_with([&] { rig.engine.submit({{1}, 1, {.top_p = 2}}); }, {"top-p"}));
    EXPECT_TRUE(fails_with([&] { rig.engine.submit({.prompt = {1}, .lora_scales = {{1, 1, 1}}}); },
                           {"3 adapters", "has 2"}));
    EXPECT_TRUE(fails_with([&] { rig.engine.submit({.prompt = {1}, .lora_scales = {{NAN}}}); }, {"nan"}));
    EXPECT_TRUE(fails_with([&] { rig.engine.submit({.prompt = {1}, .top_logprobs = -1}); }, {"-1"}));
    const auto three = std::make_shared<std::vector<float>>(3);
    const auto embed = [&](const std::vector<EmbeddingSpan>& spans) {
        return [&rig, spans] { rig.engine.submit({.prompt = Tokens(6), .embeddings = spans}); };
    };
    EXPECT_TRUE(fails_with(embed({{4, 1, three}}), {"4 to 6", "0 to 5"}));
    EXPECT_TRUE(fails_with(embed({{0, 1, three}, {2, 1, three}}), {"2 to 4", "3 to 5"}));
    EXPECT_TRUE(fails_with(embed({{0, 2, three}}), {"whole rows"}));
    EXPECT_TRUE(fails_with(embed({{0, 0, three}}), {"0 values"}));
    EXPECT_TRUE(fails_with(embed({{0, 1, three, false, {}, 2, 2}}), {"outside its values"}));
    EXPECT_TRUE(rig.engine.idle());
}

TEST(Engine, AFailedStepFailsItsRequestsAndCachesNothingOfThem) {
    Rig rig(Capacity{.output_rows = 2, .pages = {20, 20, 20}});
    const Request first{random_tokens(40, 1), 10};
    const Request waiting{random_tokens(40, 3), 10};
    const std::array ids{rig.engine.submit(first), rig.engine.submit({random_tokens(40, 2), 10}),
                         rig.engine.submit(waiting)};
    rig.step();
    rig.step();
    rig.executor.tamper = [](const Row&, std::span<float>) { fail("the device is gone"); };
    rig.step();
    rig.executor.tamper = nullptr;
    rig.drain();
    EXPECT_EQ(rig.replies[ids[0]].outcome->detail, "the device is gone");
    EXPECT_EQ(rig.replies[ids[1]].outcome->finish, Finish::error);
    EXPECT_EQ(rig.replies[ids[2]].tokens, rig.expected(waiting).tokens);
    // The first one's state was overwritten by the run that failed.
    const Request again{first.prompt + rig.replies[ids[0]].tokens, 10};
    EXPECT_EQ(rig.complete(again).tokens, rig.expected(again).tokens);
    EXPECT_EQ(rig.engine.statistics().used_bytes, 0);
}

TEST(Engine, AShortPromptDoesNotWaitForTheWholeOfAHugeOne) {
    Rig rig(Capacity{.rows = 64, .pages = {100}});
    const RequestId huge = rig.engine.submit({Tokens{1} + random_tokens(999, 1), 1});
    rig.step();
    const RequestId small = rig.engine.submit({Tokens{2} + random_tokens(49, 2), 1});
    rig.step();
    rig.step();
    EXPECT_TRUE(rig.replies[small].outcome);
    // Nor can a flood of short ones stop the huge one.
    for (int steps = 0; !rig.replies[huge].outcome; ++steps) {
        ASSERT_LE(steps, 1000 / 32);
        for (int count = 0; count < 8; ++count)
            rig.engine.submit({.prompt = Tokens(10, 3), .max_tokens = 1, .use_cache = false});
        rig.step();
    }
}

TEST(Engine, NorDoesItWaitForAHugeOneWhoseStartItShares) {
    Rig rig(Capacity{.rows = 64, .pages = {100}});
    rig.engine.submit({Tokens{1} + random_tokens(999, 1), 1});
    rig.engine.submit({Tokens{2} + random_tokens(999, 2), 1});
    const RequestId small = rig.engine.submit({Tokens{2} + random_tokens(29, 2) + Tokens(10, 1), 1});
    for (int steps = 0; steps < 3; ++steps) rig.step();
    EXPECT_TRUE(rig.replies[small].outcome);
}

TEST(Engine, ARequestThatDoesNotFitYetIsPassedButNotForEver) {
    Rig rig(Capacity{.pages = {4}});
    const auto submit_small = [&] {
        return rig.engine.submit({.prompt = {1}, .max_tokens = 5, .use_cache = false});
    };
    submit_small();
    const RequestId large = rig.engine.submit({random_tokens(120, 1), 1});
    const RequestId passing = submit_small();
    rig.step();
    EXPECT_EQ(rig.replies[passing].tokens.size(), 1);
    for (int steps = 0; !rig.replies[large].outcome; ++steps) {
        ASSERT_LT(steps, 100);
        if (steps % 2 == 0) submit_small();
        rig.step();
    }
}

TEST(Engine, PromptChunksAreCutForTimeOnlyWhileAReplyIsStreaming) {
    Rig rig(Capacity{.rows = 200, .pages = {100}});
    const StepLimits no_time{.seconds = 1e-15};
    rig.engine.submit({random_tokens(1000, 1), 1});
    rig.engine.step(no_time);
    EXPECT_EQ(rig.engine.last_rows().size(), 200);
    rig.engine.submit({{1}, 100});
    rig.engine.step(no_time);
    EXPECT_EQ(rig.engine.last_rows().size(), 1 + 4);
    rig.engine.step({.seconds = 1e9});
    EXPECT_EQ(rig.engine.last_rows().size(), 200);
}

TEST(Engine, ReportsAPromptsProgressAndCountsItsWork) {
    Rig rig(Capacity{.rows = 40, .pages = {10}});
    rig.complete({random_tokens(10, 1), 0});
    rig.engine.submit({.prompt = random_tokens(100, 1), .max_tokens = 3, .report_progress = true});
    std::vector<int> done;
    while (!rig.engine.idle()) {
        for (const Update& update : rig.engine.step()) {
            if (!update.progress) continue;
            EXPECT_EQ(std::pair(update.progress->total, update.progress->reused), std::pair(100, 10));
            done.push_back(update.progress->done);
        }
    }
    EXPECT_EQ(done, (std::vector{50, 90, 100}));
    const Statistics statistics = rig.engine.statistics();
    EXPECT_EQ(statistics.requests, 2);
    EXPECT_EQ(statistics.prompt_tokens, 100);
    EXPECT_EQ(statistics.reused_tokens, 10);
    EXPECT_EQ(statistics.reply_tokens, 3);
}

TEST(Engine, NanLogitsFailOnlyTheirOwnRequest) {
    Rig rig(Capacity{.pages = {4}});
    rig.executor.tamper = [](const Row& row, std::span<float> logits) {
        if (row.index == 22) logits[5] = NAN;
    };
    const Request healthy{{1}, 10};
    const RequestId sick = rig.engine.submit({random_tokens(20, 1), 10});
    EXPECT_EQ(rig.complete(healthy).tokens, rig.expected(healthy).tokens);
    EXPECT_EQ(rig.replies[sick].tokens.size(), 3);
    EXPECT_EQ(rig.replies[sick].outcome->finish, Finish::error);
    EXPECT_TRUE(rig.replies[sick].outcome->detail.starts_with("the model gave token 5 the logit nan"));
    EXPECT_EQ(rig.replies[sick].outcome->error_kind, ErrorKind::internal);
}

// A model that recites a script, byte by byte, and then wants to end.
class EngineText : public ::testing::Test {
protected:
    static constexpr Token end_token = 256;

    static Tokenizer byte_tokenizer() {
        Settings::Texts texts;
        for (int byte = 0; byte < 256; ++byte) texts.push_back(fmt::format("<0x{:02X}>", byte));
        texts.emplace_back("</s>");
        Settings::Integers types(256, 6);
        types.push_back(3);
        Settings settings;
        settings.set("tokenizer.ggml.model", std::string("llama"));
        settings.set("tokenizer.ggml.tokens", texts);
        settings.set("tokenizer.ggml.token_type", types);
        settings.set("tokenizer.ggml.scores", Settings::Numbers(texts.size()));
        settings.set("tokenizer.ggml.bos_token_id", int64_t{end_token});
        settings.set("tokenizer.ggml.eos_token_id", int64_t{end_token});
        return Tokenizer(settings);
    }

    Reply recite(std::string_view script, Request request) {
        Rig rig({.capacity = {.pages = {2}}, .tokenizer = &tokenizer});
        rig.executor.tamper = [&](const Row& row, std::span<float> logits) {
            logits[row.index < std::ssize(script) ? static_cast<uint8_t>(script[row.index]) : end_token] =
                100;
        };
        request.prompt = {0};
        return rig.complete(std::move(request));
    }

    using Pieces = std::vector<std::string>;
    Tokenizer tokenizer = byte_tokenizer();
};

TEST_F(EngineText, HoldsBackHalfACharacterOrStopString) {
    const Reply reply = recite("aé<b<é>c", {.stop_strings = {"<é>"}});
    EXPECT_EQ(reply.pieces, (Pieces{"a", "", "é", "", "<b", "", "", "", ""}));
    EXPECT_EQ(reply.outcome->finish, Finish::stop_string);
    EXPECT_EQ(reply.outcome->detail, "<é>");
}

TEST_F(EngineText, ReleasesWhatWasHeldBackAtTheEnd) {
    const Reply ended = recite("a<", {.stop_strings = {"<é>"}});
    EXPECT_EQ(ended.pieces, (Pieces{"a", "", "<"}));
    EXPECT_EQ(ended.outcome->finish, Finish::end_token);
    EXPECT_EQ(recite("<é", {.max_tokens = 2, .stop_strings = {"<é>"}}).pieces, (Pieces{"", "<\uFFFD"}));
}

TEST_F(EngineText, IgnoreEosBansTheEndToken) {
    const Reply reply = recite("a", {.max_tokens = 20, .ignore_eos = true});
    EXPECT_EQ(reply.tokens.size(), 20);
    EXPECT_EQ(std::ranges::count(reply.tokens, end_token), 0);
}

TEST_F(EngineText, IgnoreEosYieldsToAConstraintThatLeavesNothingElse) {
    struct OnlyTheEnd : Constraint {
        std::span<const uint64_t> allowed() override { return mask; }
        void accept(Token) override {}
        std::array<uint64_t, 5> mask{0, 0, 0, 0, 1};
    };
    const Reply reply =
        recite("a", {.ignore_eos = true, .make_constraint = [] { return std::make_unique<OnlyTheEnd>(); }});
    EXPECT_EQ(reply.outcome->finish, Finish::end_token);
}

TEST_F(EngineText, DryPenalizesWhatWouldContinueARepeat) {
    const auto penalties = [&](std::string_view text, const SamplingOptions& options) {
        std::vector<float> logits(257);
        penalize_repetition(logits, Tokens(text.begin(), text.end()), options, &tokenizer);
        std::map<char, float> found;
        for (int token = 0; token < 128; ++token) {
            if (logits[token] != 0) found[static_cast<char>(token)] = -logits[token];
        }
        return found;
    };
    using Found = std::map<char, float>;
    SamplingOptions options{.dry_multiplier = 3, .dry_base = 2, .dry_breakers = {":", "<>"}};
    EXPECT_EQ(penalties("abccbcyabc", options), (Found{{'c', 6}, {'y', 3}}));
    EXPECT_EQ(penalties("aaaaaa", options), (Found{{'a', 24}}));
    EXPECT_EQ(penalties("abc:abc", options), Found{});
    EXPECT_EQ(penalties("x:abcd x:abc", options), (Found{{'d', 6}}));
    EXPECT_EQ(penalties("x<>abcd x<>abc", options), (Found{{'d', 6}}));
    EXPECT_EQ(penalties("x<abcd x<abc", options), (Found{{'d', 24}}));
    options.dry_window = 7;
    EXPECT_EQ(penalties("abccbcyabc", options), (Found{{'y', 3}}));
}

TEST_F(EngineText, DryFollowsItsFormulaOnLongTexts) {
    std::mt19937 random(1);
    for (int trial = 0; trial < 200; ++trial) {
        SCOPED_TRACE(trial);
        std::string text = "a";
        for (const int size = 1 + below(random, 600); std::ssize(text) < size;) {
            const int start = below(random, text.size());
            text += below(random, 3) == 0 ? text.substr(start) : std::string(1, "aaab<>"[below(random, 6)]);
        }
        const SamplingOptions options{.dry_multiplier = 0.5F,
                                      .dry_base = std::array{1.0F, 1.75F, 900.0F}[trial % 3],
                                      .dry_allowed_length = below(random, 4),
                                      .dry_window = -1,
                                      .dry_breakers = {"<>"}};
        const size_t breaker = text.rfind("<>");
        const size_t unbroken = breaker == std::string::npos ? text.size() : text.size() - breaker - 2;
        std::vector<float> expected(257);
        for (size_t next = 1; next < text.size(); ++next) {
            size_t length = 0;
            while (length < std::min(next, unbroken) && text[next - 1 - length] == text.rbegin()[length])
                ++length;
            const double excess = static_cast<double>(length) - options.dry_allowed_length;
            const auto penalty = static_cast<float>(std::min(0.5 * std::pow(options.dry_base, excess), 1e20));
            if (excess >= 0) expected[text[next]] = std::min(expected[text[next]], -penalty);
        }
        std::vector<float> logits(257);
        penalize_repetition(logits, Tokens(text.begin(), text.end()), options, &tokenizer);
        ASSERT_EQ(logits, expected) << text;
    }
}

// Returns the text passed on, and the stop string found.
std::pair<std::string, std::string> filter_plainly(const std::string& text, std::vector<std::string> stops) {
    std::ranges::sort(stops, std::greater(), &std::string::size);
    for (size_t end = 1; end <= text.size(); ++end) {
        for (const std::string& stop : stops) {
            if (text.substr(0, end).ends_with(stop)) return {text.substr(0, end - stop.size()), stop};
        }
    }
    return {text, ""};
}

TEST(StopFilter, GivesTheSameTextAtEverySplit) {
    std::mt19937 random(1);
    const auto random_text = [&](int length) {
        std::string text;
        while (std::ssize(text) < length) text += "aab"[below(random, 3)];
        return text;
    };
    for (int trial = 0; trial < 300; ++trial) {
        const std::string text = random_text(8);
        const std::vector stops{random_text(2 + below(random, 5)), random_text(3 + below(random, 4))};
        const auto expected = filter_plainly(text, stops);
        for (unsigned cuts = 0; cuts < 1U << 7; ++cuts) {
            StopFilter filter(stops);
            std::string passed;
            for (size_t start = 0, end = 1; end <= text.size(); ++end) {
                if (end < text.size() && (cuts >> (end - 1) & 1U) == 0) continue;
                passed += filter.push(text.substr(start, end - start));
                start = end;
            }
            passed += filter.finish();
            ASSERT_EQ(std::pair(passed, filter.found().value_or("")), expected) << text;
        }
    }
}

TEST(StopFilter, MatchesHiddenTextButNeverPassesItOn) {
    StopFilter filter(std::vector<std::string>{"\n<turn>user", "ab"});
    EXPECT_EQ(filter.push("x\n"), "x");
    EXPECT_EQ(filter.push_hidden("<turn>"), "");
    EXPECT_EQ(filter.push("us!\n"), "\nus!");
    EXPECT_EQ(filter.push_hidden("<tab>"), "");
    EXPECT_EQ(filter.push_hidden("<turn>"), "");
    EXPECT_EQ(filter.push("user"), "");
    EXPECT_EQ(filter.found(), "\n<turn>user");
}

TEST(StopFilter, RefusesEmptyAndBrokenStrings) {
    EXPECT_TRUE(fails_with([] { StopFilter(std::vector<std::string>{""}).finish(); }, {"empty"}));
    EXPECT_TRUE(fails_with([] { StopFilter(std::vector<std::string>{"\xC3"}).finish(); }, {"UTF-8"}));
}

}  // namespace
}  // namespace taruca::testing
