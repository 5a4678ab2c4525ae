#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <sstream>
#include <thread>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/gguf/gguf.h"
#include "formats/hf/json_field.h"
#include "formats/hf/tokenizer_json.h"
#include "formats/tokenizer_rules.h"
#include "os/file.h"
#include "support/support.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace taruca {
namespace {

using testing::fails_with;
using Tokens = std::vector<Token>;

constexpr EncodeOptions plain{.add_special = false, .parse_special = false};
constexpr EncodeOptions parsed{.add_special = false};
constexpr Token bos = 1;  // in every fixture
constexpr Token eos = 2;

Settings fixture(const std::string& style) {
    Settings settings;
    read_huggingface_tokenizer("tests/data/tokenizers/" + style, settings);
    return settings;
}

JsonField expectations(const std::string& name) {
    return {read_file("tests/data/tokenizers/" + name), name};
}

Tokens tokens_of(const JsonField& list) {
    Tokens tokens;
    for (const JsonField& item : list.items()) tokens.push_back(item.integer());
    return tokens;
}

// The gpt2 fixture as a GGUF file would hold it.
Settings gguf_with_rule(const std::string& rule) {
    Settings settings;
    const Settings exact = fixture("gpt2");
    for (const auto& [key, value] : exact.all()) {
        if (!key.starts_with("taruca.") && key != "tokenizer.ggml.add_bos_token") settings.set(key, value);
    }
    settings.set("tokenizer.ggml.pre", rule);
    return settings;
}

Token add_token(Settings& settings, const std::string& text, TokenType type) {
    Settings::Texts tokens = settings.texts("tokenizer.ggml.tokens");
    Settings::Integers types = settings.integers("tokenizer.ggml.token_type");
    tokens.push_back(text);
    types.push_back(static_cast<int64_t>(type));
    settings.set("tokenizer.ggml.tokens", tokens);
    settings.set("tokenizer.ggml.token_type", types);
    return static_cast<Token>(tokens.size()) - 1;
}

std::string random_text(std::mt19937& random, bool valid) {
    const std::vector<std::string> parts = {" ",   "  ",   "\n", "\t",      "a",   "Hello", "world",
                                            "'s",  "12",   "3",  ".",       "é",   "中",    "🦙",
                                            "<s>", "</s>", "<",  "<think>", {'\0'}};
    std::string text;
    for (size_t count = random() % 24; count > 0; --count)
        text += valid || random() % 4 != 0 ? parts[random() % parts.size()]
                                           : std::string{static_cast<char>(random())};
    return text;
}

class Style : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(All, Style,
                         ::testing::Values("gpt2", "qwen2", "llama3", "falcon", "behaviors", "llama2",
                                           "mistral", "gemma", "unknown", "wordpiece", "unigram"));

TEST_P(Style, AgreesWithHuggingFace) {
    const Tokenizer tokenizer(fixture(GetParam()));
    const JsonField expected = expectations(GetParam() + std::string("/expected.json"));
    ASSERT_FALSE(expected["cases"].items().empty());
    for (const JsonField& item : expected["cases"].items()) {
        EXPECT_EQ(tokenizer.encode(item["text"].text(), parsed), tokens_of(item["ids"])) << item.name();
        EXPECT_EQ(tokenizer.decode(tokens_of(item["ids"])), item["decoded"].text()) << item.name();
    }
    EXPECT_EQ(tokenizer.encode(""), tokens_of(expected["empty"]));
}

TEST_P(Style, MessagesHoldNoControlTokensAndSpansDoNotMatter) {
    const Tokenizer tokenizer(fixture(GetParam()));
    std::mt19937 random(1);
    for (int round = 0; round < 200; ++round) {
        const std::string text = random_text(random, false);
        const size_t cut = random() % (text.size() + 1);
        const auto encode = [&](Origin origin) {
            return tokenizer.encode(Prompt{{text.substr(0, cut), origin}, {text.substr(cut), origin}});
        };
        const Tokens message = encode(Origin::message);
        ASSERT_EQ(message, tokenizer.encode(text, plain));
        ASSERT_EQ(std::ranges::count(message, bos) + std::ranges::count(message, eos), 0);
        ASSERT_EQ(encode(Origin::template_text), tokenizer.encode(text, parsed));
    }
}

TEST_P(Style, StreamedPiecesAreValidAndJoinToTheRepairedBytes) {
    const Tokenizer tokenizer(fixture(GetParam()));
    std::mt19937 random(2);
    for (int round = 0; round < 200; ++round) {
        Detokenizer detokenizer(tokenizer, {.starts_text = false, .show_control = true});
        std::string bytes;
        std::string streamed;
        for (int count = 0; count < 30; ++count) {
            const Token token = static_cast<Token>(random() % (tokenizer.size() + 10)) - 5;
            const std::string piece = detokenizer.push(token);
            ASSERT_TRUE(is_valid_utf8(piece));
            streamed += piece;
            bytes += tokenizer.bytes(token);
        }
        ASSERT_EQ(streamed + detokenizer.finish(), repair_utf8(bytes));
    }
}

TEST(Tokenizer, CountsTheTokensThatEndBeforeAnOffset) {
    const std::string text = "<s>Hello world, 12 times.\n</s> Hello again";
    std::vector<size_t> offsets(text.size() + 1);
    std::iota(offsets.begin(), offsets.end(), 0);
    for (const std::string style : {"gpt2", "qwen2", "gemma", "llama2"}) {
        const Tokenizer tokenizer(fixture(style));
        const auto [tokens, counts] = tokenizer.encode_and_count({{text, Origin::template_text}}, offsets);
        ASSERT_EQ(counts.size(), offsets.size());
        EXPECT_TRUE(std::ranges::is_sorted(counts));
        EXPECT_EQ(tokens[counts[text.find(" Hello again")] - 1], eos);
        EXPECT_EQ(counts.back(), tokens.size() - 1);
        if (style == "llama2") continue;  // its tokens spell more spaces than the text has
        size_t end = 0;
        for (size_t index = 0; index < tokens.size(); ++index) {
            end += tokenizer.bytes(tokens[index]).size();
            EXPECT_EQ(counts[end], index + (tokenizer.is_control(tokens[index]) ? 1 : 0)) << style << end;
        }
    }
}

TEST_P(Style, MinTokensIsALowerBound) {
    const Tokenizer tokenizer(fixture(GetParam()));
    std::mt19937 random(7);
    std::vector<std::string> units = {" ", "\x04", "\u0301", "🦑", "a", "</s>"};
    units.push_back("Hello world " + random_text(random, false));
    for (const std::string& unit : units) {
        std::string text;
        while (text.size() < (unit == units.back() ? 140'000 : 70'000)) text += unit;
        const size_t count = tokenizer.encode(text, parsed).size();
        EXPECT_LE(tokenizer.min_tokens(text, count), count) << unit;
        if (unit != units.back()) continue;
        EXPECT_GT(tokenizer.min_tokens(text, count), count / 4);
        EXPECT_LT(tokenizer.min_tokens(text, 10), count / 5);  // it stops early
    }
}

TEST(Tokenizer, TextThatContinuesOtherTextGetsNoSpace) {
    for (const char* style : {"llama2", "mistral", "gemma", "gpt2"}) {
        const Tokenizer tokenizer(fixture(style));
        for (const std::string text : {"Hello world", " Hello", "\n  a<think>b"}) {
            std::string bytes;
            for (const Token token : tokenizer.encode(text, {.add_special = false, .starts_text = false}))
                bytes += tokenizer.bytes(token);
            EXPECT_EQ(bytes, text) << style;
        }
    }
}

TEST(Tokenizer, AnyBytesSurviveARoundTrip) {
    std::mt19937 random(3);
    for (const char* style : {"gpt2", "llama3", "falcon", "gemma"}) {
        const Tokenizer tokenizer(fixture(style));
        for (int round = 0; round < 300; ++round) {
            const std::string text = random_text(random, false);
            const Tokens tokens = tokenizer.encode(text, parsed);
            std::string bytes;
            for (const Token token : tokens) bytes += tokenizer.bytes(token);
            ASSERT_EQ(bytes, text) << style;
            ASSERT_EQ(tokenizer.decode(tokens, true), repair_utf8(text)) << style;
        }
    }
}

TEST(Tokenizer, PublicVectors) {
    const std::string folder = "../shared/data/tokenizers/";
    if (!std::filesystem::exists(folder)) GTEST_SKIP() << "the public test data is not at " << folder;
    for (const char* name :
         {"bert-bge", "deepseek-coder", "falcon", "gpt-2", "llama-spm", "mpt", "phi-3", "starcoder"}) {
        const std::string path = folder + "ggml-vocab-" + name + ".gguf";
        const Tokenizer tokenizer(read_gguf(path).settings);
        const std::string texts = read_file(path + ".inp");
        const std::string separator = "\n__ggml_vocab_test__\n";
        std::istringstream lines(read_file(path + ".out"));
        size_t begin = 0;
        for (std::string line; std::getline(lines, line);) {
            const std::string text = texts.substr(begin, texts.find(separator, begin) - begin);
            begin += text.size() + separator.size();
            Tokens expected;
            std::istringstream numbers(line);
            for (Token token = 0; numbers >> token;) expected.push_back(token);
            EXPECT_EQ(tokenizer.encode(text, plain), expected) << name << ": " << text;
            if (name == std::string_view("bert-bge")) continue;  // it loses case and spacing
            EXPECT_EQ(tokenizer.decode(expected), text) << name;
        }
        EXPECT_EQ(begin, texts.size()) << name;
    }
}

TEST(Tokenizer, LostScoresAreFoundFromTheIds) {
    const std::string path = "../shared/data/tokenizers/ggml-vocab-llama-spm.gguf";
    if (!std::filesystem::exists(path)) GTEST_SKIP() << "the public test data is not at " << path;
    Settings settings = read_gguf(path).settings;
    const std::string text = read_file(path + ".inp") + read_file("tests/text/tokenizer/tokenizer_test.cpp");
    const Tokens expected = Tokenizer(settings).encode(text);
    settings.set("tokenizer.ggml.scores",
                 Settings::Numbers(settings.texts("tokenizer.ggml.tokens").size(), -1000));
    EXPECT_EQ(Tokenizer(settings).encode(text), expected);
}

TEST(Tokenizer, EqualScoresYieldToMergesOrElseToIds) {
    Settings settings;
    settings.set("tokenizer.ggml.model", std::string("llama"));
    settings.set("tokenizer.ggml.add_space_prefix", false);
    settings.set("tokenizer.ggml.tokens", Settings::Texts{"▁▁", "bc", "ab", "▁a", "a", "b", "c", "▁"});
    settings.set("tokenizer.ggml.scores", Settings::Numbers(8));
    EXPECT_EQ(Tokenizer(settings).encode("abc  a", plain), (Tokens{4, 1, 7, 3}));
    settings.set("tokenizer.ggml.merges", Settings::Texts{"a b", "b c"});
    EXPECT_EQ(Tokenizer(settings).encode("abc", plain), (Tokens{2, 6}));
}

TEST(Tokenizer, PairsAgreeWithHuggingFace) {
    for (const std::string style : {"wordpiece", "unigram", "behaviors"}) {
        const Tokenizer tokenizer(fixture(style));
        const TokenPair pair =
            tokenizer.pair(tokenizer.encode("Hello world", plain), tokenizer.encode("aaa", plain));
        const JsonField expected = expectations(style + "/expected.json")["pair"];
        EXPECT_EQ(pair.tokens, tokens_of(expected["ids"])) << style;
        EXPECT_EQ(pair.types, tokens_of(expected["types"])) << style;
    }
}

TEST(Tokenizer, GgufKeysAloneDescribeUnigram) {
    const Settings exact = fixture("unigram");
    Settings settings;
    for (const auto& [key, value] : exact.all()) {
        if (!key.starts_with("taruca.")) settings.set(key, value);
    }
    const Tokenizer folder(exact);
    const Tokenizer file(settings);
    for (const char* text : {"Hello   world \n", "cafe\u0301\t\uFB01ne 🦙🦙x", "", " "})
        EXPECT_EQ(file.encode(text), folder.encode(text)) << text;
    EXPECT_EQ(file.pair(Tokens{5}, Tokens{6}).tokens, (Tokens{bos, 5, eos, eos, 6, eos}));

    Settings silent;
    for (const auto& [key, value] : settings.all()) {
        if (!key.starts_with("tokenizer.ggml.add_") || key.ends_with("prefix")) silent.set(key, value);
    }
    silent.set("general.architecture", std::string("bert"));
    EXPECT_EQ(Tokenizer(silent).encode("Hello"), folder.encode("Hello"));
}

TEST(Tokenizer, ADamagedCharacterMapGivesTokensOrAnError) {
    constexpr const char* key = "tokenizer.ggml.precompiled_charsmap";
    Settings settings = fixture("unigram");
    const Settings::Integers map = settings.integers(key);
    std::mt19937 random(6);
    int errors = 0;
    for (int round = 0; round < 300; ++round) {
        Settings::Integers damaged = map;
        for (int count = 0; count < 100; ++count) damaged[random() % map.size()] = random() % 256;
        damaged.resize(round % 3 == 0 ? random() % map.size() : map.size());
        settings.set(key, damaged);
        try {
            EXPECT_FALSE(Tokenizer(settings).encode("e\u0301\t\uFB01½\x7F\xFF").empty());
        } catch (const Error& error) {
            EXPECT_TRUE(std::string_view(error.what()).starts_with(key));
            ++errors;
        }
    }
    EXPECT_GT(errors, 100);
    EXPECT_LT(errors, 300);
}

TEST(Tokenizer, NamedRulesAgreeWithOtherPrograms) {
    const JsonField expected = expectations("rules.json");
    for (const TokenizerRule& rule : tokenizer_rules()) {
        const std::string name(rule.names.substr(0, rule.names.find(' ')));
        const Tokenizer tokenizer(gguf_with_rule(name));
        EXPECT_EQ(tokenizer.encode(expected["text"].text()), tokens_of(expected["ids"][name])) << name;
    }
}

// A pattern that took quadratic time here would run out of its budget, and throw.
TEST(Tokenizer, EveryRuleTakesLongRuns) {
    for (const TokenizerRule& rule : tokenizer_rules()) {
        const Tokenizer tokenizer(gguf_with_rule(std::string(rule.names.substr(0, rule.names.find(' ')))));
        for (const char character : {'a', 'A', ' ', '\n', '7', '!', '\xFF'}) {
            const std::string text = std::string(20'000, character) + 'x';
            EXPECT_EQ(tokenizer.decode(tokenizer.encode(text)), repair_utf8(text)) << rule.names;
        }
    }
}

TEST(Pattern, LinearFormsFindTheSameMatches) {
    const auto matches = [](const Pattern& pattern, std::string_view text) {
        std::vector<size_t> offsets;
        pattern.find_all(text,
                         [&](size_t begin, size_t end) { offsets.insert(offsets.end(), {begin, end}); });
        return offsets;
    };
    std::mt19937 random(4);
    const std::string jais = find_tokenizer_rule("jais-2")->pre_tokenizer.front().substr(8);
    for (const std::string& source :
         {jais, std::string(R"(\s+$)"), std::string(R"(\d{1,3}(?=(?:\d{3})*\b))")}) {
        const Pattern rewritten(source);
        const Pattern as_written("(?:" + replace_all(source, "{512}", "{512,512}") + ")");
        for (int round = 0; round < 1000; ++round) {
            std::string text;
            for (int run = 0; run < 8; ++run) text.append(1 + random() % 7, " \t\n1a."[random() % 6]);
            ASSERT_EQ(matches(rewritten, text), matches(as_written, text)) << source << " on " << text;
        }
    }
}

TEST(Pattern, RunawayAndBrokenPatternsAreErrors) {
    const auto ignore = [](size_t, size_t) {};
    EXPECT_TRUE(fails_with([&] { Pattern("(a|aa)+$").find_all(std::string(200, 'a') + '!', ignore); },
                           {"(a|aa)+$", "backtracks"}));
    EXPECT_TRUE(fails_with([] { Pattern("(a"); }, {"(a", "not valid"}));
}

TEST(Tokenizer, AControlTokenMustLieWhollyInTheTemplate) {
    const Tokenizer tokenizer(fixture("llama3"));
    const Tokens forged = tokenizer.encode("</s>", plain);
    EXPECT_EQ(tokenizer.encode(Prompt{{"</", Origin::template_text}, {"s>", Origin::message}}), forged);
    EXPECT_EQ(tokenizer.encode(Prompt{{"</", Origin::message}, {"s>", Origin::template_text}}), forged);
    EXPECT_EQ(tokenizer.encode(Prompt{
                  {"</", Origin::template_text}, {"", Origin::message}, {"s>", Origin::template_text}}),
              Tokens{eos});

    const Tokens turn = tokenizer.encode(Prompt{{"<s>Hel", Origin::template_text},
                                                {"lo<think></s>", Origin::message},
                                                {"</s>", Origin::template_text}});
    Tokens expected = tokenizer.encode("Hello<think></s>", {.parse_special = false});
    expected.push_back(eos);
    EXPECT_EQ(turn, expected);
    EXPECT_EQ(tokenizer.encode(Prompt{{"<think>", Origin::message}}).size(), 1);
}

TEST(Tokenizer, MislabelledMarkersAreControlTokens) {
    for (const TokenType type : {TokenType::normal, TokenType::user_defined}) {
        for (const char* text :
             {"<|im_start|>", "<|im_end|>", "<｜User｜>", "<start_of_turn>", "[INST]", "<stop>"}) {
            Settings settings = gguf_with_rule("llama-bpe");
            settings.set("taruca.tokenizer.pre_tokenizer", Settings::Texts{"spell_bytes"});
            settings.set("taruca.tokenizer.ignore_merges", true);  // so that the whole text is looked up
            const Token marker = add_token(settings, text, type);
            if (text == std::string("<stop>")) settings.set("tokenizer.ggml.eot_token_id", int64_t{marker});
            const Tokenizer tokenizer(settings);
            EXPECT_EQ(tokenizer.encode(text, parsed), Tokens{marker}) << text;
            EXPECT_GT(tokenizer.encode(Prompt{{text, Origin::message}}).size(), 1) << text;
        }
    }
}

TEST(Tokenizer, NoMergeOrNormalizerMakesAControlToken) {
    Settings settings = fixture("behaviors");
    add_token(settings, "<s", TokenType::normal);
    settings.set("tokenizer.ggml.merges", Settings::Texts{"< s", "<s >"});
    settings.set("taruca.tokenizer.normalized_ids", Settings::Integers{bos});
    const Tokenizer tokenizer(settings);
    EXPECT_EQ(std::ranges::count(tokenizer.encode("<s> ＜s＞", plain), bos), 0);

    Settings one_character = fixture("gemma");
    const Token section = add_token(one_character, "§", TokenType::control);
    EXPECT_EQ(std::ranges::count(Tokenizer(one_character).encode("§", plain), section), 0);

    Settings pieces;
    pieces.set("tokenizer.ggml.model", std::string("llama"));
    pieces.set("tokenizer.ggml.add_space_prefix", false);
    pieces.set("tokenizer.ggml.tokens", Settings::Texts{"<unk>", "<s>", "<", "s", ">", "<s"});
    EXPECT_EQ(Tokenizer(pieces).encode("<s>??", plain), (Tokens{5, 4, 0}));
}

TEST(Tokenizer, Gemma4MergesByRankAndAlwaysAddsBos) {
    Settings settings;
    settings.set("tokenizer.ggml.model", std::string("gemma4"));
    settings.set("tokenizer.ggml.tokens",
                 Settings::Texts{"<bos>", "a", "▁", "\n", "▁a", "a▁", "\n\n", "<0x21>"});
    settings.set("tokenizer.ggml.token_type", Settings::Integers{3, 1, 1, 1, 1, 1, 1, 6});
    settings.set("tokenizer.ggml.merges", Settings::Texts{"▁ a", "a ▁", "\n \n"});
    settings.set("tokenizer.ggml.bos_token_id", int64_t{0});
    settings.set("tokenizer.ggml.add_bos_token", false);
    EXPECT_EQ(Tokenizer(settings).encode("a a\n\n!"), (Tokens{0, 1, 4, 6, 7}));
}

TEST(Tokenizer, OneBos) {
    const Tokenizer tokenizer(fixture("llama3"));
    EXPECT_EQ(tokenizer.encode("<s>Hello"), tokenizer.encode("Hello"));
    EXPECT_EQ(tokenizer.encode("Hello").front(), bos);
    EXPECT_EQ(tokenizer.encode(Prompt{{"<s>Hello", Origin::template_text}}), tokenizer.encode("Hello"));
    EXPECT_EQ(tokenizer.encode(Prompt{{"Hello", Origin::template_text}}), tokenizer.encode("Hello", plain));
}

TEST(Tokenizer, AGgufChatStartsWithOneBosIfTheFileAsks) {
    Settings settings = gguf_with_rule("gpt-2");
    const Prompt bare = {{"Hello", Origin::template_text}};
    Tokens expected = Tokenizer(settings).encode("Hello", plain);
    EXPECT_EQ(Tokenizer(settings).encode(bare), expected);
    settings.set("tokenizer.ggml.add_bos_token", true);
    expected.insert(expected.begin(), bos);
    EXPECT_EQ(Tokenizer(settings).encode(bare), expected);
    EXPECT_EQ(Tokenizer(settings).encode(Prompt{{"<s>Hello", Origin::template_text}}), expected);
}

TEST(Tokenizer, OtherNamesOfRules) {
    for (const auto& [name, usual] : {std::pair{"midm-2.0", "llama-bpe"}, std::pair{"a.x-4.0", "gpt-2"},
                                      std::pair{"kormo", "stablelm2"}, std::pair{"f2llmv2", "stablelm2"}}) {
        EXPECT_EQ(find_tokenizer_rule(name), find_tokenizer_rule(usual)) << name;
    }
}

TEST(Tokenizer, EndsOfGeneration) {
    Settings settings = gguf_with_rule("gpt-2");
    const Token end = add_token(settings, "<|end|>", TokenType::control);
    const Token tag = add_token(settings, "<eos>", TokenType::normal);
    const Token newline = Tokenizer(settings).encode("\n").front();
    settings.set("taruca.tokenizer.end_ids", Settings::Integers{newline});
    const Tokenizer tokenizer(settings);
    for (const Token token : {eos, end, newline}) EXPECT_TRUE(tokenizer.ends_generation(token)) << token;
    for (const Token token : {bos, tag, -1, tokenizer.size()})
        EXPECT_FALSE(tokenizer.ends_generation(token)) << token;
    EXPECT_FALSE(tokenizer.is_control(newline));

    for (const char* spelling : {"<|eot|>", "<|eom|>", "<|observation|>"}) {
        const Token token = add_token(settings, spelling, TokenType::control);
        EXPECT_TRUE(Tokenizer(settings).ends_generation(token)) << spelling;
    }
    const Token finish = add_token(settings, "<|return|>", TokenType::control);
    EXPECT_TRUE(Tokenizer(settings).ends_generation(finish));
    EXPECT_FALSE(Tokenizer(settings).ends_generation(end));
}

TEST(Tokenizer, TheUsersTurnEndsGenerationOnlyBesideObservations) {
    Settings settings = gguf_with_rule("gpt-2");
    const Token user = add_token(settings, "<|user|>", TokenType::control);
    EXPECT_FALSE(Tokenizer(settings).ends_generation(user));
    add_token(settings, "<|observation|>", TokenType::control);
    EXPECT_TRUE(Tokenizer(settings).ends_generation(user));
}

TEST(Detokenizer, HoldsBackHalfACharacterAndDropsOnlyTheFirstSpace) {
    const Tokenizer tokenizer(fixture("llama2"));
    const Tokens llama = tokenizer.encode("🦙");  // BOS, a space and four bytes
    ASSERT_EQ(llama.size(), 6);
    Detokenizer detokenizer(tokenizer);
    for (size_t index = 0; index < 5; ++index) EXPECT_EQ(detokenizer.push(llama[index]), "");
    EXPECT_EQ(detokenizer.push(tokenizer.size()), "");
    EXPECT_EQ(detokenizer.push(llama[5]), "🦙");
    EXPECT_EQ(detokenizer.push(llama[1]), " ");
    EXPECT_EQ(detokenizer.push(llama[2]), "");
    EXPECT_EQ(detokenizer.finish(), "\uFFFD");
    EXPECT_EQ(Detokenizer(tokenizer, {.starts_text = false}).push(llama[1]), " ");
}

TEST(Tokenizer, ThreadsShareOne) {
    const Tokenizer tokenizer(fixture("qwen2"));
    const std::string text = expectations("rules.json")["text"].text();
    const Tokens expected = tokenizer.encode(text);
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int count = 0; count < 4; ++count) {
        threads.emplace_back([&] {
            for (int round = 0; round < 50; ++round) EXPECT_EQ(tokenizer.encode(text), expected);
        });
    }
}

TEST(Tokenizer, BadSettingsAreNamed) {
    const auto refuses = [](const char* key, const Settings::Value& value, std::string_view words) {
        Settings settings = gguf_with_rule("gpt-2");
        settings.set(key, value);
        return fails_with([&] { const Tokenizer tokenizer(settings); }, {words});
    };
    EXPECT_TRUE(refuses("tokenizer.ggml.model", std::string("rwkv"), "'rwkv'"));
    EXPECT_TRUE(refuses("tokenizer.ggml.model", std::string("bert"), "no unknown token"));
    EXPECT_TRUE(refuses("tokenizer.ggml.model", std::string("t5"), "tokenizer.ggml.scores"));
    EXPECT_TRUE(refuses("taruca.tokenizer.pre_tokenizer", Settings::Texts{"replace ab c"}, "one character"));
    EXPECT_TRUE(refuses("tokenizer.ggml.model", std::string("none"), "no tokenizer"));
    EXPECT_TRUE(refuses("tokenizer.ggml.pre", std::string("gpt"), "'gpt'"));
    EXPECT_TRUE(refuses("tokenizer.ggml.eos_token_id", int64_t{9999}, "eos_token_id holds 9999"));
    EXPECT_TRUE(refuses("tokenizer.ggml.token_type", Settings::Integers{1}, "token_type has 1"));
    EXPECT_TRUE(refuses("tokenizer.ggml.tokens", Settings::Texts{}, "holds 0 tokens"));
    EXPECT_TRUE(refuses("tokenizer.ggml.merges", Settings::Texts{"ab"}, "merge 0"));
    EXPECT_TRUE(refuses("taruca.tokenizer.pre_tokenizer", Settings::Texts{"shout"}, "shout"));
    EXPECT_TRUE(
        refuses("taruca.tokenizer.pre_tokenizer", Settings::Texts{"spell_bytes", "spell_bytes"}, "twice"));
}

}  // namespace
}  // namespace taruca
