#include "engine/sampling/sampler.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "support/support.h"

namespace taruca::testing {
namespace {

using Distribution = std::map<Token, double>;

const SamplingOptions unfiltered{.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0};

Distribution normalized(Distribution weights) {
    double total = 0;
    for (const auto& [token, weight] : weights) total += weight;
    for (auto& [token, weight] : weights) weight /= total;
    return weights;
}

Distribution distribution(std::span<const float> logits, const SamplingOptions& options,
                          const std::vector<Token>& history = {}) {
    static Sampler sampler;  // shared, to show that one call leaves nothing for the next
    Distribution weights;
    for (const auto& candidate : sampler.candidates(logits, history, options)) {
        weights[candidate.token] = candidate.weight;
    }
    return normalized(weights);
}

// Temperature, top-k, top-p and min-p, one after another as in transformers, by sorting.
Distribution plain_distribution(const std::vector<float>& logits, const SamplingOptions& options) {
    std::vector<Token> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](Token token) { return std::pair(-logits[token], token); });
    if (options.top_k > 0 && options.top_k < std::ssize(order)) order.resize(options.top_k);
    Distribution all;
    for (const Token token : order) all[token] = std::exp(double{logits[token]} / options.temperature);
    all = normalized(all);
    Distribution kept;
    double sum = 0;
    for (const Token token : order) {
        if (all[token] < options.min_p * all[order.front()]) break;
        kept[token] = all[token];
        sum += all[token];
        if (options.top_p < 1 && sum >= options.top_p) break;
    }
    return normalized(kept);
}

void expect_close(Distribution actual, Distribution expected) {
    for (const auto& [token, probability] : actual) expected.try_emplace(token, 0);
    for (const auto& [token, probability] : expected) {
        ASSERT_NEAR(actual[token], probability, 1e-5 * probability + 1e-12) << "token " << token;
    }
}

Distribution softmax(const std::vector<float>& logits) {
    return plain_distribution(logits, unfiltered);
}

TEST(Sampler, FiltersMatchThePlainFormulas) {
    std::mt19937 random(1);
    const auto pick = [&](auto... values) { return std::array{values...}[random() % sizeof...(values)]; };
    for (int trial = 0; trial < 600; ++trial) {
        SCOPED_TRACE(trial);
        std::vector<float> logits(pick(1, 5, 31, 32, 33, 300, 1000));
        const unsigned levels = pick(7U, 100000U);  // few levels make many ties
        for (float& logit : logits) logit = 12.0F * static_cast<float>(random() % levels) / levels - 8;
        if (trial % 5 == 0) std::ranges::sort(logits);  // the floor then rises at every block
        const SamplingOptions options{.temperature = pick(0.3F, 1.0F, 2.5F),
                                      .top_k = pick(0, 0, 1, 3, 40, 5000),
                                      .top_p = pick(0.0F, 0.4321F, 0.9513F, 1.0F),
                                      .min_p = pick(0.0F, 0.0F, 0.05F, 0.6F, 1.0F)};
        expect_close(distribution(logits, options), plain_distribution(logits, options));
    }
}

TEST(Sampler, GreedyTakesTheFirstOfEqualLogits) {
    std::vector<float> logits(1000, -3);
    logits[70] = logits[71] = logits[999] = -2;
    EXPECT_EQ(distribution(logits, {.temperature = 0}), (Distribution{{70, 1}}));
    EXPECT_EQ(distribution(logits, {.top_k = 2}), (Distribution{{70, 0.5}, {71, 0.5}}));
    EXPECT_EQ(distribution(logits, {.temperature = 1e-40F, .top_k = 0}).size(), 3);
}

TEST(Sampler, PenaltiesAndBiasesFollowTheirFormulas) {
    const std::vector<float> logits{2, -1, 3, 0.5};
    const std::vector<Token> history{2, 0, 1, 0};
    SamplingOptions options = unfiltered;
    options.repeat_penalty = 2;
    expect_close(distribution(logits, options, history), softmax({1, -2, 1.5, 0.5}));
    options.penalty_window = 3;
    options.presence_penalty = 0.25;
    options.frequency_penalty = 0.5;
    expect_close(distribution(logits, options, history), softmax({1 - 0.25 - 1, -2 - 0.25 - 0.5, 3, 0.5}));
    options.repeat_covers_all = true;  // which the chosen window overrides
    expect_close(distribution(logits, options, history), softmax({1 - 0.25 - 1, -2 - 0.25 - 0.5, 3, 0.5}));
    options.penalty_window.reset();  // the other two keep the usual one
    std::vector<Token> longer(1 + default_penalty_window, 3);
    longer.front() = 2;
    expect_close(distribution(logits, options, longer), softmax({2, -1, 1.5, -32}));
    options.penalty_window = 0;
    expect_close(distribution(logits, options, history), softmax(logits));
    options.penalty_window = -1;
    options.biases = {{2, 1}, {1, -INFINITY}, {2, 1}};
    expect_close(distribution(logits, options, history), softmax({-0.25, -INFINITY, 2.5 - 0.25 - 0.5, 0.5}));
}

TEST(Sampler, PresenceAndFrequencyCanCountTheWholeReplyAndNothingElse) {
    const std::vector<float> logits{2, -1, 3, 0.5};
    const std::vector<Token> history{2, 0, /* the reply: */ 0, 0, 1};
    SamplingOptions options = unfiltered;
    options.presence_penalty = 0.25;
    options.frequency_penalty = 0.5;
    options.penalize_reply_only = true;
    options.prompt_tokens = 2;
    expect_close(distribution(logits, options, {2, 0}), softmax(logits));
    std::vector<Draw::Adjustment> adjustments;
    for (const int window : {0, 1, 64}) {
        options.penalty_window = window;
        expect_close(distribution(logits, options, history),
                     softmax({2 - 0.25 - 1, -1 - 0.25 - 0.5, 3, 0.5}));
        ASSERT_TRUE(describe_draw(history, options, adjustments));
        std::map<Token, int> counts;
        for (const Draw::Adjustment& one : adjustments) counts[one.token] = one.occurrences;
        EXPECT_EQ(counts, (std::map<Token, int>{{0, 2}, {1, 1}}));
    }

    // The repeat penalty keeps its window, which no device's draw can tell from the reply.
    options.repeat_penalty = 2;
    expect_close(distribution(logits, options, history), softmax({1 - 0.25 - 1, -2 - 0.25 - 0.5, 1.5, 0.5}));
    options.penalty_window = 1;
    expect_close(distribution(logits, options, history), softmax({2 - 0.25 - 1, -2 - 0.25 - 0.5, 3, 0.5}));
    EXPECT_FALSE(describe_draw(history, options, adjustments));
}

TEST(Sampler, DrawsFollowTheDistributionOverSeedsAndOverPositions) {
    const std::vector<float> logits{0, 1, -2, 2, 0.5, -1};
    constexpr int draws = 40000;
    const std::vector<Token> history(draws);
    Sampler sampler;
    for (const bool by_seed : {false, true}) {
        SamplingOptions options = unfiltered;
        // Pairs of neighbouring draws, which also shows that they are independent.
        std::map<std::pair<Token, Token>, double> counts;
        const auto sample = [&](int index) {
            options.seed = by_seed ? index : 7;
            return sampler.sample(logits, std::span(history).first(by_seed ? 7 : index), options);
        };
        for (int index = 0; index < draws; index += 2) ++counts[{sample(index), sample(index + 1)}];
        double chi_squared = 0;
        for (const auto& [first, first_probability] : softmax(logits)) {
            for (const auto& [second, second_probability] : softmax(logits)) {
                const double expected = first_probability * second_probability * draws / 2;
                chi_squared += std::pow(counts[{first, second}] - expected, 2) / expected;
            }
        }
        EXPECT_LT(chi_squared, 66.6);  // the 99.9th percentile, for 35 degrees of freedom
    }
}

TEST(Sampler, RefusesLogitsThatAreNotNumbersWhereverTheyAre) {
    for (const float bad : {NAN, INFINITY}) {
        for (size_t token = 0; token < 100; ++token) {
            std::vector<float> logits(100);
            logits[token] = bad;
            for (const SamplingOptions& options : {{.temperature = 0}, {}, unfiltered}) {
                EXPECT_TRUE(
                    fails_with([&] { distribution(logits, options); }, {fmt::format("token {} ", token)}));
            }
        }
    }
    EXPECT_TRUE(
        fails_with([] { distribution(std::vector{1.0F}, {.biases = {{0, -INFINITY}}}); }, {"banned"}));
}

TEST(SamplingOptions, AreValidated) {
    const std::pair<SamplingOptions, std::string_view> cases[] = {
        {{.temperature = -1}, "temperature is -1"},
        {{.temperature = NAN}, "temperature is nan"},
        {{.top_k = -1}, "top-k is -1"},
        {{.top_p = 1.5}, "top-p is 1.5"},
        {{.min_p = -0.5}, "min-p is -0.5"},
        {{.repeat_penalty = 0}, "repeat penalty is 0"},
        {{.presence_penalty = INFINITY}, "presence penalty is inf"},
        {{.frequency_penalty = NAN}, "frequency penalty is nan"},
        {{.penalty_window = -2}, "window is -2"},
        {{.biases = {{10, 1}}}, "token 10"},
        {{.biases = {{1, INFINITY}}}, "bias is inf"},
        {{.biases = {{1, NAN}}}, "bias is nan"}};
    for (const auto& bad : cases) EXPECT_TRUE(fails_with([&] { validate(bad.first, 10); }, {bad.second}));
}

TEST(SamplingOptions, ComeFromTheModelUnlessItsValueIsBad) {
    Settings settings;
    settings.set("general.sampling.temp", 0.5);
    settings.set("general.sampling.top_k", int64_t{20});
    settings.set("general.sampling.top_p", 7.0);
    settings.set("general.sampling.min_p", std::string("high"));
    settings.set("general.sampling.penalty_repeat", 1.25);
    const SamplingOptions options = recommended_sampling(settings);
    EXPECT_EQ(options.temperature, 0.5);
    EXPECT_EQ(options.top_k, 20);
    EXPECT_EQ(options.top_p, SamplingOptions().top_p);
    EXPECT_EQ(options.min_p, SamplingOptions().min_p);
    EXPECT_EQ(options.repeat_penalty, 1.25);
}

std::vector<float> logits_of(std::vector<float> probabilities) {
    for (float& one : probabilities) one = std::log(one);
    return probabilities;
}

std::vector<Token> tokens_of(const Distribution& distribution) {
    std::vector<Token> tokens;
    for (const auto& entry : distribution) tokens.push_back(entry.first);
    return tokens;
}

TEST(Sampler, TypicalSamplingKeepsTheTokensNearestTheEntropy) {
    // The entropy is 1.42, and the surprises are 0.92, 1.39, 1.61, 2.30 and 3.00.
    const std::vector<float> logits = logits_of({0.4F, 0.25F, 0.2F, 0.1F, 0.05F});
    SamplingOptions options = unfiltered;
    options.typical_p = 0.4F;
    EXPECT_EQ(tokens_of(distribution(logits, options)), (std::vector{1, 2}));
    options.min_p = 0.7F;  // of the best that is left
    EXPECT_EQ(tokens_of(distribution(logits, options)), (std::vector{1, 2}));
    options.min_p = 0;
    options.typical_p = 0.5F;
    EXPECT_EQ(tokens_of(distribution(logits, options)), (std::vector{0, 1, 2}));
    options.typical_p = 0;
    EXPECT_EQ(tokens_of(distribution(logits, options)), std::vector{1});
}

TEST(Sampler, XtcSometimesDropsAllTopChoicesButTheLeast) {
    const std::vector<float> logits = logits_of({0.4F, 0.25F, 0.2F, 0.1F, 0.05F});
    SamplingOptions options = unfiltered;
    options.xtc_probability = 0.25F;
    options.xtc_threshold = 0.15F;
    int dropped = 0;
    for (options.seed = 0; options.seed < 1000; ++options.seed) {
        const std::vector<Token> tokens = tokens_of(distribution(logits, options));
        if (tokens.size() == 5) continue;
        ASSERT_EQ(tokens, (std::vector{2, 3, 4}));
        ++dropped;
    }
    EXPECT_NEAR(dropped, 250, 45);
    options.xtc_probability = 1;
    options.xtc_threshold = 0.45F;
    EXPECT_EQ(distribution(logits, options).size(), 5);
}

TEST(Sampler, AConstraintAppliesBeforeTheFilters) {
    std::vector<float> logits(200);
    std::iota(logits.begin(), logits.end(), 0.0F);
    Sampler sampler;
    const std::vector<uint64_t> mask{~uint64_t{0}, 0b101};
    EXPECT_EQ(sampler.sample(logits, {}, {.top_k = 1}, mask), 66);
    EXPECT_TRUE(fails_with([&] { sampler.sample(logits, {}, {}, std::vector<uint64_t>{0}); }, {"grammar"}));
}

TEST(Sampler, AModelsSuppressedTokensAreBanned) {
    Settings settings;
    settings.set("tokenizer.ggml.suppress_tokens", Settings::Integers{1, 9, -1, int64_t{1} << 32});
    settings.set("taruca.sampling.begin_suppress_tokens", Settings::Integers{2});
    SamplingOptions options = recommended_sampling(settings);
    options.prompt_tokens = 2;
    validate(options, 4);
    const std::vector<float> logits(4);
    EXPECT_EQ(tokens_of(distribution(logits, options, {0, 0})), (std::vector{0, 3}));
    EXPECT_EQ(tokens_of(distribution(logits, options, {0, 0, 0})), (std::vector{0, 2, 3}));

    std::vector<Draw::Adjustment> adjustments;
    ASSERT_TRUE(describe_draw(std::vector{0, 0}, options, adjustments));
    ASSERT_EQ(adjustments.size(), 3);
    EXPECT_EQ(std::pair(adjustments[1].token, adjustments[1].bias), std::pair(2, -INFINITY));
}

TEST(Sampler, ScoresAreTheLogSoftmax) {
    std::mt19937 random(1);
    std::vector<float> logits(50007);
    for (float& logit : logits) logit = std::normal_distribution<float>(100, 4)(random);
    logits[3] = -INFINITY;
    logits[4] = -1e30F;
    double total = 0;
    for (const float logit : logits) total += std::exp(double{logit});
    const Probabilities scores = Sampler().score(logits, 9, 3);
    EXPECT_NEAR(scores.chosen.log_probability, logits[9] - std::log(total), 2e-6);
    ASSERT_EQ(scores.top.size(), 3);
    for (const auto& [token, score] : scores.top) {
        EXPECT_EQ(token, std::ranges::max_element(logits) - logits.begin());
        EXPECT_NEAR(score, logits[token] - std::log(total), 1e-6);
        logits[token] = 0;
    }
}

}  // namespace
}  // namespace taruca::testing
