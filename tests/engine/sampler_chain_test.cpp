#include <nlohmann/json.hpp>

#include <cmath>
#include <random>

#include "engine/sampling/chain.h"
#include "engine/sampling/sampler.h"
#include "os/file.h"
#include "support/support.h"
#include "text/tokenizer/tokenizer.h"

namespace taruca::testing {
namespace {

SamplingOptions recorded_options(const nlohmann::json& given) {
    SamplingOptions options{.repeat_penalty = given.value("repeat_penalty", 1.0F),
                            .frequency_penalty = given.value("frequency_penalty", 0.0F),
                            .temperature = given.at("temperature"),
                            .top_k = given.at("top_k"),
                            .typical_p = given.value("typical_p", 1.0F),
                            .top_p = given.at("top_p"),
                            .min_p = given.at("min_p"),
                            .xtc_probability = given.value("xtc_probability", 0.0F),
                            .min_keep = given.value("min_keep", 0),
                            .top_n_sigma = given.value("top_n_sigma", -1.0F),
                            .dynatemp_range = given.value("dynatemp_range", 0.0F),
                            .dynatemp_exponent = given.value("dynatemp_exponent", 1.0F),
                            .adaptive_target = given.value("adaptive_target", -1.0F),
                            .adaptive_decay = given.value("adaptive_decay", 0.9F),
                            .mirostat = given.value("mirostat", 0),
                            .mirostat_tau = given.value("mirostat_tau", 5.0F),
                            .mirostat_eta = given.value("mirostat_eta", 0.1F)};
    if (given.contains("samplers")) options.order = steps_from_letters(given.value("samplers", ""));
    return options;
}

std::vector<Token> sorted_tokens(std::span<const Candidate> candidates) {
    std::vector<Token> tokens;
    for (const Candidate& candidate : candidates) tokens.push_back(candidate.token);
    std::ranges::sort(tokens);
    return tokens;
}

// Its random numbers are not ours, so this follows the tokens that it drew.
TEST(SamplerChain, LeavesWhatLlamaCppLeavesAtEveryDraw) {
    Sampler sampler;
    const auto cases = nlohmann::json::parse(read_file("tests/data/samplers.json"));
    ASSERT_EQ(cases.size(), 20);
    for (const nlohmann::json& recorded : cases) {
        const SamplingOptions options = recorded_options(recorded.at("options"));
        std::vector<Token> history;
        SamplerState state;
        for (const nlohmann::json& expected : recorded.at("draws")) {
            const int draw = static_cast<int>(history.size());
            SCOPED_TRACE(fmt::format("{}, draw {}", recorded.at("options").dump(), draw));
            std::vector<float> logits(300);
            for (int token = 0; token < 300; ++token)
                logits[token] =
                    8 - (1.125 + draw % 5 / 4.0) * std::log(1 + (token * 37 + draw % 3 * 101) % 300);
            const auto left = sampler.candidates(logits, history, options, {}, state);
            ASSERT_EQ(left.size(), expected[1].get<size_t>());
            const auto drawn = std::ranges::find(left, expected[0].get<Token>(), &Candidate::token);
            ASSERT_NE(drawn, left.end());
            EXPECT_NEAR(drawn->weight / total_weight(left) / expected[2].get<double>(), 1, 1e-4);
            state = state_after(left, drawn->token, options, state);
            history.push_back(drawn->token);
        }
    }
}

TEST(SamplerChain, MirostatHoldsTheSurpriseAtItsTarget) {
    std::vector<float> logits(1000);
    for (size_t token = 0; token < logits.size(); ++token)
        logits[token] = -1.1F * std::log1p(static_cast<float>(token));
    Sampler sampler;
    for (const int version : {1, 2}) {
        std::vector<Token> history;
        SamplerState state;
        double bits = 0;
        while (history.size() < 400) {
            const SamplingOptions options{.temperature = 1, .mirostat = version, .mirostat_tau = 2.5F};
            history.push_back(sampler.sample(logits, history, options, {}, &state));
            bits -= sampler.score_draw(history.back(), 0).chosen.log_probability / std::log(2.0);
        }
        EXPECT_NEAR(bits / 400, 2.5, 0.1);
    }
}

TEST(SamplerChain, TokensOfLastResortCountOnlyIfThereIsNoOther) {
    const std::vector<float> logits{5, 4.5F, 0, 0, 0, 0, 0, 9};
    const SamplingOptions options{
        .biases = {{7, last_resort_bias}}, .top_p = 1, .min_p = 0, .top_n_sigma = 1};
    Sampler sampler;
    EXPECT_EQ(sorted_tokens(sampler.candidates(logits, {}, options)), (std::vector{0, 1}));
    EXPECT_EQ(sampler.sample(logits, {}, options, std::vector<uint64_t>{1 << 7}), 7);
}

TEST(SamplerChain, AlwaysDrawsAnAllowedTokenWhateverTheOptions) {
    std::mt19937 random(1);
    const auto pick = [&](auto... values) { return std::array{values...}[random() % sizeof...(values)]; };
    Sampler sampler;
    for (int trial = 0; trial < 2000; ++trial) {
        std::string letters(random() % 32, ' ');
        for (char& letter : letters) letter = "edskypmxttta"[random() % 12];
        const SamplingOptions options{.repeat_penalty = pick(0.001F, 1.0F, 1000.0F),
                                      .dry_multiplier = pick(0.0F, 1000.0F),
                                      .temperature = pick(0.0F, 1e-30F, 2e-6F, 1.0F, 1000.0F),
                                      .top_k = pick(0, 1, 500),
                                      .typical_p = pick(0.0F, 1.0F),
                                      .top_p = pick(0.0F, 1.0F),
                                      .min_p = pick(0.0F, 1.0F),
                                      .xtc_probability = 1,
                                      .xtc_threshold = pick(0.0F, 1.0F),
                                      .order = steps_from_letters(letters),
                                      .min_keep = pick(0, 3, 1 << 30),
                                      .top_n_sigma = pick(0.0F, 1e-9F, 1000.0F),
                                      .dynatemp_range = pick(0.0F, 1000.0F),
                                      .dynatemp_exponent = pick(0.0F, 1000.0F),
                                      .adaptive_target = pick(0.0F, 1.0F),
                                      .mirostat = pick(0, 0, 0, 1, 2),
                                      .mirostat_tau = pick(0.0F, 1000.0F),
                                      .mirostat_eta = pick(0.0F, 1000.0F)};
        validate(options, 64);
        std::vector<float> logits(64);
        for (float& logit : logits) logit = trial % 4 == 0 ? 1 : pick(-300.0F, 0.0F, 1.0F, 90.0F);
        const uint64_t mask = pick(uint64_t{2}, uint64_t{0xF0F0}, ~uint64_t{0});
        std::vector<Token> history;
        SamplerState state;
        while (history.size() < 5) {
            history.push_back(sampler.sample(logits, history, options, {&mask, 1}, &state));
            ASSERT_EQ(mask >> history.back() & 1, 1) << trial;
            ASSERT_TRUE(std::isfinite(state.correction)) << trial;
            ASSERT_LE(sampler.score_draw(history.back(), 0).chosen.log_probability, 0) << trial;
        }
    }
}

TEST(SamplerChain, InfillKeepsWhatStandsOutOrEnds) {
    Settings settings;
    settings.set("tokenizer.ggml.model", std::string("llama"));
    settings.set("tokenizer.ggml.tokens", Settings::Texts{"</s>", "a", "ab", "c", "d", "e", "f", "g"});
    settings.set("tokenizer.ggml.token_type", Settings::Integers{3, 1, 1, 1, 1, 1, 1, 1});
    settings.set("tokenizer.ggml.scores", Settings::Numbers(8));
    settings.set("tokenizer.ggml.bos_token_id", int64_t{0});
    settings.set("tokenizer.ggml.eos_token_id", int64_t{0});
    const Tokenizer tokenizer(settings);
    Sampler sampler(&tokenizer);
    const auto left = [&](std::vector<float> shares, const std::vector<uint64_t>& allowed = {}) {
        for (float& share : shares) share = std::log(share);
        return sorted_tokens(
            sampler.candidates(shares, {}, {.end_tokens = {0}, .order = steps_from_letters("i")}, allowed));
    };
    EXPECT_EQ(left({5, 60, 5, 5, 5, 5, 5, 10}), std::vector{0});
    EXPECT_EQ(left({0.01F, 14, 16, 14, 14, 14, 14, 14}), (std::vector{0, 2}));  // "a" adds to "ab"
    EXPECT_EQ(left({0.01F, 5, 6, 18, 17, 17, 17, 17}), std::vector{0});
    EXPECT_EQ(left({0.01F, 5, 6, 18, 17, 17, 17, 17}, {0xFE}), std::vector{3});
}

TEST(SamplerChain, HasLlamaCppsNames) {
    EXPECT_EQ(steps_from_names("Top-K;tfs_z;nucleus,minp;typical_p;temp"), steps_from_letters("kfpmyt"));
    EXPECT_TRUE(fails_with([] { steps_from_names("top_k;top_a"); }, {"'top_a'", "top_n_sigma (s)"}));
    Settings settings;
    settings.set("general.sampling.sequence", std::string("min_p;temperature"));
    settings.set("general.sampling.mirostat", int64_t{2});
    EXPECT_EQ(recommended_sampling(settings).order, steps_from_letters("mt"));
    EXPECT_EQ(recommended_sampling(settings).mirostat, 2);
}

}  // namespace
}  // namespace taruca::testing
