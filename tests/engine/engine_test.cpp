#include "engine/engine.h"

#include <cmath>
#include <numeric>
#include <random>

#include "engine/fake_executor.h"
#include "support/support.h"

namespace taruca::testing {
namespace {

using Tokens = std::vector<Token>;

constexpr int vocabulary_size = 16;

struct Reply {
    Tokens tokens;
    std::vector<std::string> pieces;
    std::optional<Outcome> outcome;
};

// An engine on a fake model, and all that it has said.
struct Rig {
    explicit Rig(const Capacity& capacity, const Tokenizer* tokenizer = nullptr)
        : executor(capacity, tokenizer != nullptr ? tokenizer->size() : vocabulary_size),
          engine(executor,
                 {capacity, capacity.pages * page_positions,
                  tokenizer != nullptr ? tokenizer->size() : vocabulary_size},
                 tokenizer) {}

    void record(const Update& update) {
        Reply& reply = replies[update.id];
        EXPECT_FALSE(reply.outcome) << "an update after the last";
        if (update.token) reply.tokens.push_back(*update.token);
        reply.pieces.push_back(update.text);
        reply.outcome = update.outcome;
    }

    void step(int prompt_rows = 1000) {
        for (const Update& update : engine.step(prompt_rows)) record(update);
    }

    void drain() {
        for (int steps = 0; !engine.idle(); ++steps) {
            ASSERT_LT(steps, 100000) << "no progress";
            step();
        }
    }

    Reply complete(Request request) {
        const RequestId id = engine.submit(std::move(request));
        drain();
        return replies[id];
    }

    int reused_by(Tokens prompt) { return complete({std::move(prompt), 0}).outcome->reused_tokens; }

    // The reply by the plainest loop.
    Tokens expected(const Request& request) const {
        Sampler sampler;
        Tokens tokens = request.prompt;
        const int length = std::min<int>(engine.context_length(), tokens.size() + request.max_tokens.value());
        while (std::ssize(tokens) < length) {
            tokens.push_back(sampler.sample(executor.expected_logits(tokens), tokens, request.sampling));
        }
        return {tokens.begin() + std::ssize(request.prompt), tokens.end()};
    }

    FakeExecutor executor;
    Engine engine;
    std::map<RequestId, Reply> replies;
};

int below(std::mt19937& random, size_t limit) {
    return static_cast<int>(random() % limit);
}

Tokens random_tokens(int count, unsigned seed) {
    std::mt19937 random(seed);
    Tokens tokens(count);
    for (Token& token : tokens) token = below(random, vocabulary_size);
    return tokens;
}

Tokens operator+(Tokens left, const Tokens& right) {
    left.insert(left.end(), right.begin(), right.end());
    return left;
}

// Part of an earlier text, often cut at a page's edge, and then something new.
Tokens related_prompt(std::mt19937& random, const std::vector<Tokens>& earlier, int longest) {
    Tokens prompt = earlier.empty() ? Tokens{} : earlier[below(random, earlier.size())];
    if (below(random, 3) != 0) prompt.resize(below(random, prompt.size() + 1));
    if (below(random, 4) == 0) prompt.resize(prompt.size() / page_positions * page_positions);
    if (prompt.empty() || below(random, 4) != 0)
        prompt = prompt + random_tokens(1 + below(random, 50), random());
    prompt.resize(std::min<size_t>(prompt.size(), longest));
    return prompt;
}

TEST(Engine, RepliesDoNotDependOnCompanyCacheOrPauses) {
    int pauses = 0;
    int reused = 0;
    int copies = 0;
    int cancelled = 0;
    for (unsigned seed = 0; seed < 120; ++seed) {
        SCOPED_TRACE(seed);
        std::mt19937 random(seed);
        const Capacity capacity{.rows = 1 + below(random, 70),
                                .output_rows = 1 + below(random, 8),
                                .pages = 1 + below(random, 12)};
        Rig rig(capacity);
        std::vector<Tokens> texts;
        std::vector<std::pair<RequestId, Tokens>> expected;
        while (expected.size() < 20) {
            const int action = below(random, 20);
            if (action < 2) {
                const Request request{.prompt = related_prompt(random, texts, rig.engine.context_length()),
                                      .max_tokens = below(random, 70),
                                      .sampling = {.repeat_penalty = 1.1F, .seed = random() % 2}};
                expected.emplace_back(rig.engine.submit(request), rig.expected(request));
                texts.push_back(request.prompt + expected.back().second);
            } else if (action == 2 && !expected.empty()) {
                const auto update = rig.engine.cancel(expected[below(random, expected.size())].first);
                if (update) rig.record(*update);
            } else {
                rig.step(1 + below(random, 80));
            }
        }
        rig.drain();

        for (auto& [id, tokens] : expected) {
            const Reply& reply = rig.replies[id];
            ASSERT_TRUE(reply.outcome);
            if (reply.outcome->finish == Finish::cancelled) {
                tokens.resize(reply.tokens.size());
                ++cancelled;
            }
            ASSERT_EQ(reply.tokens, tokens);
            pauses += reply.outcome->pauses;
            reused += reply.outcome->reused_tokens;
        }
        copies += rig.executor.copies;
        EXPECT_EQ(rig.engine.pages().available_count(), capacity.pages);
        rig.engine.clear_cache();
        EXPECT_EQ(rig.engine.pages().free_count(), capacity.pages);
    }
    // The workloads reach what they are meant to test.
    EXPECT_GT(pauses, 100);
    EXPECT_GT(reused, 10000);
    EXPECT_GT(copies, 100);
    EXPECT_GT(cancelled, 100);
}

TEST(Engine, ReusesExactlyTheLongestCommonPrefix) {
    std::mt19937 random(1);
    Rig rig({.pages = 2000});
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
    Rig rig({.pages = 7});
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
    Rig rig({.pages = 1});
    rig.complete({random_tokens(20, 1), 0});
    const Request request{random_tokens(25, 1), 5};
    const Reply reply = rig.complete(request);
    EXPECT_EQ(reply.outcome->reused_tokens, 20);
    EXPECT_EQ(reply.tokens, rig.expected(request));
}

TEST(Engine, AConversationTouchesOnlyThePagesThatItNeeds) {
    Rig rig({.pages = 1000});
    Tokens text;
    for (unsigned turn = 0; turn < 20; ++turn) {
        text = text + random_tokens(9, turn);
        text = text + rig.complete({text, 7}).tokens;
    }
    EXPECT_LE(*rig.executor.written.rbegin(), std::ssize(text) / page_positions + 1);
}

TEST(Engine, DecodeRowsGoFirstAndPromptsFillTheRest) {
    Rig rig({.rows = 50, .pages = 20});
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
    Rig rig({.pages = 3 + 4});
    const Tokens system = random_tokens(96, 1);
    rig.engine.submit({system + Tokens{0}, 20});
    rig.step();
    for (const Token token : {1, 2, 3}) rig.engine.submit({system + Tokens{token}, 20});
    rig.step();
    EXPECT_EQ(rig.engine.last_rows().size(), 4);
}

TEST(Engine, CancellingKeepsWhatWasComputed) {
    Rig rig({.rows = 45, .pages = 10});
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
    Rig rig({.pages = 2});
    const Reply reply = rig.complete({random_tokens(60, 1), 1000});
    EXPECT_EQ(reply.tokens.size(), 4);
    EXPECT_EQ(reply.outcome->finish, Finish::context_full);
    EXPECT_EQ(rig.complete({random_tokens(60, 1), 4}).outcome->finish, Finish::max_tokens);
    EXPECT_TRUE(rig.complete({random_tokens(64, 1)}).tokens.empty());
}

TEST(Engine, RefusesBadRequests) {
    Rig rig({.pages = 2});
    EXPECT_THROW(rig.engine.submit({Tokens(65)}), PromptTooLong);
    EXPECT_TRUE(fails_with([&] { rig.engine.submit({Tokens(65)}); }, {"65 tokens", "is 64"}));
    EXPECT_TRUE(fails_with([&] { rig.engine.submit({}); }, {"empty"}));
    EXPECT_TRUE(fails_with([&] { rig.engine.submit({{16}}); }, {"token 16", "0 to 15"}));
    EXPECT_TRUE(fails_with([&] { rig.engine.submit({{-1}}); }, {"token -1"}));
    EXPECT_TRUE(fails_with([&] { rig.engine.submit({{1}, -2}); }, {"-2"}));
    EXPECT_TRUE(fails_with([&] { rig.engine.submit({{1}, 1, {.top_p = 2}}); }, {"top-p"}));
    EXPECT_TRUE(rig.engine.idle());
}

TEST(Engine, NanLogitsFailOnlyTheirOwnRequest) {
    Rig rig({.pages = 4});
    rig.executor.tamper = [](const Row& row, std::span<float> logits) {
        if (row.index == 22) logits[5] = NAN;
    };
    const Request healthy{{1}, 10};
    const RequestId sick = rig.engine.submit({random_tokens(20, 1), 10});
    EXPECT_EQ(rig.complete(healthy).tokens, rig.expected(healthy));
    EXPECT_EQ(rig.replies[sick].tokens.size(), 3);
    EXPECT_EQ(rig.replies[sick].outcome->finish, Finish::error);
    EXPECT_TRUE(rig.replies[sick].outcome->detail.starts_with("the model gave token 5 the logit nan"));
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
        Rig rig({.pages = 2}, &tokenizer);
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

TEST(StopFilter, RefusesEmptyAndBrokenStrings) {
    EXPECT_TRUE(fails_with([] { StopFilter(std::vector<std::string>{""}).finish(); }, {"empty"}));
    EXPECT_TRUE(fails_with([] { StopFilter(std::vector<std::string>{"\xC3"}).finish(); }, {"UTF-8"}));
}

}  // namespace
}  // namespace taruca::testing
