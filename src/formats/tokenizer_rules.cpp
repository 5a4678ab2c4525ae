#include "formats/tokenizer_rules.h"

#include <fmt/format.h>

#include <charconv>

#include "base/strings.h"

namespace taruca {
namespace {

// Where llama.cpp only approximates a model's own patterns, these follow the model.
std::vector<TokenizerRule> make_rules() {
    const auto isolate = [](std::initializer_list<std::string> alternatives) {
        std::string step = "isolate ";
        for (const std::string& alternative : alternatives) step += alternative + '|';
        step.pop_back();
        return step;
    };
    const std::string contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
    const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
    const std::string word = lead + R"(\p{L}+)";
    const std::string digit = R"(\p{N})";
    const std::string digits = R"(\p{N}+)";
    const std::string three_digits = R"(\p{N}{1,3})";
    const std::string symbols = R"( ?[^\s\p{L}\p{N}]+[\r\n]*)";
    const std::string symbols_and_slashes = R"( ?[^\s\p{L}\p{N}]+[\r\n/]*)";
    const std::string spaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
    const std::string spaces_one_newline = R"(\s*[\r\n]|\s+(?!\S)|\s+)";
    const std::string spaces_in_powers_of_two =
        R"(\s*[\r\n]+|\s{512}(?!\S)|\s{256}(?!\S)|\s{128}(?!\S)|\s{64}(?!\S)|\s{32}(?!\S)|\s{16}(?!\S)|)"
        R"(\s{8}(?!\S)|\s{4}(?!\S)|\s{1,2}(?!\S)|\s{1})";

    // Words that break where lower case turns to upper case.
    const auto cased_word = [&](std::string_view restriction, std::string_view ending) {
        const std::string upper = fmt::format(R"([\p{{Lu}}\p{{Lt}}\p{{Lm}}\p{{Lo}}\p{{M}}{}])", restriction);
        const std::string lower = fmt::format(R"([\p{{Ll}}\p{{Lm}}\p{{Lo}}\p{{M}}{}])", restriction);
        return fmt::format("{0}{1}*{2}+{3}|{0}{1}+{2}*{3}", lead, upper, lower, ending);
    };

    const std::string gpt2 = gpt2_split_step;
    const std::string llama3 = isolate({contraction, word, three_digits, symbols, spaces});
    const std::string qwen2 = isolate({contraction, word, digit, symbols, spaces});
    const std::string gpt4o =
        isolate({cased_word("", contraction + '?'), three_digits, symbols_and_slashes, spaces});
    const std::string bloom = R"(isolate  ?[^(\s|.,!?…。，、।۔،)]+)";
    const std::string deepseek3 =
        isolate({R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+)",
                 R"([^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)", R"( ?[\p{P}\p{S}]+[\r\n]*)", spaces});
    const std::string deepseek_asian = R"(isolate [\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)";
    const std::string deepseek_letters =
        R"(isolate \s?[A-Za-z\x{B5}\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{1BA}\x{1BC}-\x{1BF}\x{1C4}-\x{293})"
        R"(\x{295}-\x{2AF}\x{370}-\x{373}\x{376}\x{377}\x{37B}-\x{37D}\x{37F}\x{386}\x{388}-\x{38A})"
        R"(\x{38C}\x{38E}-\x{3A1}\x{3A3}-\x{3F5}\x{3F7}-\x{481}\x{48A}-\x{52F}\x{531}-\x{556})"
        R"(\x{10A0}-\x{10C5}\x{13A0}-\x{13F5}\x{13F8}-\x{13FD}\x{1C90}-\x{1CBA}\x{1CBD}-\x{1CBF})"
        R"(\x{1D00}-\x{1D2B}\x{1D6B}-\x{1D77}\x{1D79}-\x{1D9A}\x{1E00}-\x{1F15}\x{1F18}-\x{1F1D})"
        R"(\x{1F20}-\x{1F45}\x{1F48}-\x{1F4D}\x{1F50}-\x{1F57}\x{1F59}\x{1F5B}\x{1F5D}\x{1F5F}-\x{1F7D})"
        R"(\x{1F80}-\x{1FB4}\x{1FB6}-\x{1FBC}\x{1FBE}\x{1FC2}-\x{1FC4}\x{1FC6}-\x{1FCC}\x{1FD0}-\x{1FD3})"
        R"(\x{1FD6}-\x{1FDB}\x{1FE0}-\x{1FEC}\x{1FF2}-\x{1FF4}\x{1FF6}-\x{1FFC}\x{2102}\x{2107})"
        R"(\x{210A}-\x{2113}\x{2115}\x{2119}-\x{211D}\x{2124}\x{2126}\x{2128}\x{212A}-\x{212D})"
        R"(\x{212F}-\x{2134}\x{2139}\x{213C}-\x{213F}\x{2145}-\x{2149}\x{214E}\x{2183}\x{2184})"
        R"(\x{2C00}-\x{2C7B}\x{2C7E}-\x{2CE4}\x{2CEB}-\x{2CEE}\x{2CF2}\x{2CF3}\x{A640}-\x{A66D})"
        R"(\x{A680}-\x{A69B}\x{A722}-\x{A76F}\x{A771}-\x{A787}\x{A78B}-\x{A78E}\x{AB70}-\x{ABBF})"
        R"(\x{FB00}-\x{FB06}\x{FB13}-\x{FB17}\x{FF21}-\x{FF3A}\x{FF41}-\x{FF5A}\x{10400}-\x{1044F})"
        R"(\x{104B0}-\x{104D3}\x{104D8}-\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-\x{10CF2})"
        R"(\x{118A0}-\x{118DF}\x{1E900}-\x{1E943}]+)";
    const std::string afmoe_asian = isolate(
        {R"([\x{4E00}-\x{9FFF}\x{3040}-\x{30FF}\x{3400}-\x{4DBF}\x{F900}-\x{FAFF}\x{FF65}-\x{FF9F})"
         R"(\x{2F00}-\x{2FDF}]+)",
         R"([\x{E00}-\x{E7F}]+|[\x{E80}-\x{EFF}]+|[\x{1780}-\x{17FF}]+)",
         R"([\x{1000}-\x{109F}\x{AA60}-\x{AA7F}\x{A9E0}-\x{A9FF}]+|[\x{AC00}-\x{D7AF}\x{1100}-\x{11FF}]+)"});

    std::vector<TokenizerRule> rules = {
        {"gpt-2 phi-2 jais roberta-bpe exaone4 gigachat mellum trillion granite-docling a.x-4.0", {}, {gpt2}},
        {"olmo mpt modern-bert", {"nfc"}, {gpt2}},
        {"smollm starcoder refact command-r codeshell exaone minerva-7b mellum2",
         {},
         {isolate({digit}), gpt2}},
        {"glm4 glm5", {}, {llama3}, true, false},  // a folder takes the last name that fits
        {"llama-bpe llama3 llama-v3 falcon3 falcon-h1 pixtral lfm2 midm-2.0", {}, {llama3}, true},
        {"dbrx smaug-bpe chatglm-bpe", {}, {llama3}},
        {"qwen2 deepseek-r1-qwen", {"nfc"}, {qwen2}},
        {"stablelm2 hunyuan solar-open grok-2 megrez kormo f2llmv2", {}, {qwen2}},
        {"qwen35",
         {"nfc"},
         {isolate(
             {contraction, lead + R"([\p{L}\p{M}]+)", digit, R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)", spaces})}},
        {"gpt-4o llama4 minimax-m2 kanana2", {}, {gpt4o}},
        {"inkling2", {}, {gpt4o}, true, false},
        {"tekken", {}, {isolate({cased_word("", ""), digit, symbols_and_slashes, spaces})}, true},
        {"deepseek-v3 hunyuan-dense joyai-llm",
         {},
         {isolate({three_digits}), R"(isolate [\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)", deepseek3}},
        {"flint",
         {},
         {isolate({three_digits}), R"(isolate [\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)",
          isolate({cased_word("", contraction + '?'), R"( ?[\p{P}\p{S}]+[\r\n]*)", spaces})}},
        {"bloom poro-chat gpt3-finnish", {}, {bloom}},
        {"viking", {}, {bloom, isolate({digit})}},
        {"seed-coder", {}, {isolate({contraction, word, digit, R"( ?[^\s\p{L}\p{N}\r\n]+)", spaces})}},
        {"deepseek-llm",
         {},
         {R"(isolate [\r\n])", deepseek_letters,
          R"(isolate \s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)",
          R"(isolate \s+$)", deepseek_asian, isolate({digits})}},
        {"deepseek-coder",
         {},
         {R"(isolate [\r\n])", R"(isolate \s?\p{L}+)", R"(isolate \s?\p{P}+)", deepseek_asian,
          isolate({digit})}},
        {"falcon", {}, {R"(isolate [\p{P}$+<=>^~|`]+)", gpt2, "isolate [0-9][0-9][0-9]"}},
        {"kimi-k2",
         {},
         {isolate({R"([\p{Han}]+)", cased_word(R"(&&[^\p{Han}])", contraction + '?'), three_digits, symbols,
                   spaces})}},
        {"jais-2", {}, {isolate({contraction, word, three_digits, symbols, spaces_in_powers_of_two})}},
        {"bailingmoe bailingmoe2", {}, {isolate({contraction, word, digit, symbols, spaces_one_newline})}},
        {"laguna", {}, {R"(join_next (?:\r?\n)+(?!\r?\n))", qwen2}},
        {"afmoe",
         {},
         {isolate({R"(\G(?<=\d)\d{3})", R"((?<!\d)\d{1,3}(?=(?:\d{3})*(?!\d)))"}), afmoe_asian, deepseek3}},
        {"exaone-moe",
         {},
         {isolate({contraction, lead + R"((?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+)", digit,
                   R"( ?[^\s\p{L}\p{N}]+[\r\n/]?)", spaces_one_newline})}},
        {"minicpm5", {}, {isolate({three_digits}), isolate({contraction, word, digits, symbols, spaces})}},
        {"tiny_aya cohere2moe", {}, {R"(isolate \d{1,3}(?=(?:\d{3})*\b))", gpt4o}},
    };
    for (TokenizerRule& rule : rules) rule.pre_tokenizer.emplace_back("spell_bytes");
    return rules;
}

}  // namespace

std::optional<int64_t> stated_token_id(const Settings& settings, std::string_view key) {
    const int64_t id = settings.integer(key, -1);
    if (id == -1 || id == UINT32_MAX) return {};
    return id;
}

std::optional<uint8_t> byte_of_token(std::string_view token) {
    if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return {};
    uint8_t byte = 0;
    if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return {};
    return byte;
}

std::span<const TokenizerRule> tokenizer_rules() {
    static const std::vector<TokenizerRule> rules = make_rules();
    return rules;
}

const TokenizerRule* find_tokenizer_rule(std::string_view name) {
    for (const TokenizerRule& rule : tokenizer_rules()) {
        if (has_word(rule.names, name)) return &rule;
    }
    return nullptr;
}

}  // namespace taruca
