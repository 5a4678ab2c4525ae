#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/hf/bert_tokenizer.h"
#include "formats/hf/tokenizer_json_steps.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/merger.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/unigram.h"
#include "text/tokenizer/vocabulary.h"
#include "text/tokenizer/word_pieces.h"

namespace taruca {
namespace {

// How a model tokenizes: what its GGUF keys imply, unless taruca.tokenizer.* says exactly.
struct Recipe {
    enum class Method { merges, word_pieces, unigram };

    Method method = Method::merges;
    Settings::Texts normalizer;
    Settings::Texts pre_tokenizer;
    bool is_exact = false;
    bool byte_level = false;
    bool by_score = false;
    bool ignore_merges = false;
    bool adds_space = false;  // before the text, which decoding then removes
    bool adds_bos = false;
    bool adds_eos = false;
};

const TokenizerRule& named_rule(const Settings& settings) {
    const std::string_view name = settings.text("tokenizer.ggml.pre", "");
    if (name.empty() || name == "default")
        fail(ErrorKind::unsupported,
             "the model's file names no splitting rule in tokenizer.ggml.pre, and its vocabulary does not "
             "tell; load the model's Hugging Face folder, convert it again, or give --override-kv "
             "tokenizer.ggml.pre=str:NAME with llama.cpp's name for the rule, such as gpt-2 or llama-bpe");
    const TokenizerRule* rule = find_tokenizer_rule(name);
    if (rule == nullptr)
        fail(ErrorKind::unsupported,
             "the model's tokenizer.ggml.pre is '{}', a splitting rule that Taruca does not know; "
             "load the model's Hugging Face folder, which spells the rule out",
             name);
    return *rule;
}

Recipe read_recipe(const Settings& settings) {
    if (settings.contains(tokenizer_error_key)) fail("{}", settings.text(tokenizer_error_key));
    const std::string_view model = settings.text("tokenizer.ggml.model", "none");
    if (model == "none" || model == "no_vocab")
        fail(
            "the model has no tokenizer: a folder needs tokenizer.json, and a GGUF file "
            "tokenizer.ggml.model");
    if (model != "gpt2" && model != "llama" && model != "gemma4" && model != "bert" && model != "t5")
        fail(ErrorKind::unsupported,
             "the model's tokenizer is '{}', which Taruca does not support; it supports BPE (gpt2, llama, "
             "gemma4), WordPiece (bert) and Unigram (t5)",
             model);

    Recipe recipe{.is_exact = settings.contains("taruca.tokenizer.pre_tokenizer"),
                  .byte_level = model == "gpt2"};
    if (model == "bert") recipe.method = Recipe::Method::word_pieces;
    if (model == "t5") recipe.method = Recipe::Method::unigram;
    recipe.adds_space =
        model == "bert" ||
        (!recipe.byte_level && settings.flag("tokenizer.ggml.add_space_prefix", model != "gemma4"));
    if (recipe.is_exact) {
        if (settings.contains("taruca.tokenizer.normalizer"))
            recipe.normalizer = settings.texts("taruca.tokenizer.normalizer");
        recipe.pre_tokenizer = settings.texts("taruca.tokenizer.pre_tokenizer");
        recipe.ignore_merges = settings.flag("taruca.tokenizer.ignore_merges", false);
    } else if (recipe.byte_level) {
        const TokenizerRule& rule = named_rule(settings);
        recipe.normalizer = rule.normalizer;
        recipe.pre_tokenizer = rule.pre_tokenizer;
        recipe.ignore_merges = rule.ignore_merges;
        recipe.adds_bos = rule.adds_bos;
    } else if (model == "bert") {
        const bool lowercase = settings.flag("tokenizer.ggml.normalizer.lowercase", true);
        const bool strip_accents = settings.flag("tokenizer.ggml.normalizer.strip_accents", lowercase);
        recipe.normalizer = BertNormalizer{.strip_accents = strip_accents, .lowercase = lowercase}.steps();
        recipe.pre_tokenizer = bert_pre_tokenizer();
    } else {
        if (model == "t5") recipe.normalizer = {"map_characters"};
        if (model == "t5" && settings.flag("tokenizer.ggml.remove_extra_whitespaces", false))
            recipe.normalizer.emplace_back(R"(delete \A +|(?<! ) ++\z|(?<= ) +)");
        if (recipe.adds_space) recipe.normalizer.push_back("prepend " + std::string(space_mark));
        recipe.normalizer.emplace_back("mark_spaces");
        if (model == "gemma4") recipe.pre_tokenizer = {R"(isolate \n+)"};
        recipe.by_score = model == "llama";
        // XLM-RoBERTa's kin, whose older files do not say so, start with <s>.
        recipe.adds_bos =
            recipe.by_score || settings.text("general.architecture", "").find("bert") != std::string::npos;
    }
    recipe.adds_bos = model == "gemma4" || settings.flag("tokenizer.ggml.add_bos_token", recipe.adds_bos);
    recipe.adds_eos = settings.flag("tokenizer.ggml.add_eos_token", model == "t5");
    return recipe;
}

// What turns each piece of a text into tokens.
using Cutter = std::variant<Merger, WordPieces, Unigram>;

Cutter make_cutter(const Settings& settings, const Recipe& recipe, const Vocabulary& vocabulary) {
    const bool is_bert = recipe.method == Recipe::Method::word_pieces;
    Token fallback = vocabulary.read_id(settings, "taruca.tokenizer.fallback_id").value_or(no_token);
    if (!recipe.is_exact && !recipe.byte_level)
        fallback = vocabulary.read_id(settings, "tokenizer.ggml.unknown_token_id")
                       .value_or(vocabulary.find(is_bert ? "[UNK]" : "<unk>"));
    if (is_bert) return WordPieces(settings, vocabulary, fallback);
    if (recipe.method == Recipe::Method::unigram) return Unigram(settings, vocabulary, fallback);
    return Merger(settings, vocabulary,
                  {.by_score = recipe.by_score,
                   .ignore_merges = recipe.ignore_merges,
                   .strict = recipe.is_exact,
                   .fallback = fallback,
                   .fuse_fallback = settings.flag("taruca.tokenizer.fuse_fallback", true)});
}

// Phi-3's markers swallow the white space after them, and its GGUF files say so only through their name.
bool is_phi3(const Settings& settings) {
    std::string name(settings.text("general.name", ""));
    std::erase(name, '-');
    return name.find("Phi3") != std::string::npos || name.find("phi3") != std::string::npos;
}

}  // namespace

struct Tokenizer::Parts {
    Parts(const Settings& settings, const Recipe& recipe)
        : vocabulary(settings, recipe.byte_level),
          normalizer(recipe.normalizer, settings),
          pre_tokenizer(recipe.pre_tokenizer, settings),
          cutter(make_cutter(settings, recipe, vocabulary)),
          prefix(vocabulary.read_ids(settings, "taruca.tokenizer.prefix_ids")),
          suffix(vocabulary.read_ids(settings, "taruca.tokenizer.suffix_ids")),
          adds_space(recipe.adds_space) {
        if (recipe.adds_bos && vocabulary.bos()) prefix = {*vocabulary.bos()};
        if (recipe.adds_bos && !recipe.is_exact) chat_bos = vocabulary.bos();
        if (recipe.adds_eos && vocabulary.eos()) suffix = {*vocabulary.eos()};
        if (recipe.method == Recipe::Method::word_pieces && !recipe.is_exact) {
            prefix = bert_affix(settings, "cls", "bos", "[CLS]");
            suffix = bert_affix(settings, "seperator", "eos", "[SEP]");  // so spelt on disk
        }
        read_pair_template(settings);
        read_added_tokens(settings, recipe.by_score && is_phi3(settings));
    }

    // Converters have used each of these ways to say which token it is.
    std::vector<Token> bert_affix(const Settings& settings, std::string_view name,
                                  std::string_view other_name, std::string_view spelling) const {
        for (const std::string_view key : {name, other_name}) {
            if (const auto id = vocabulary.read_id(settings, fmt::format("tokenizer.ggml.{}_token_id", key)))
                return {*id};
        }
        if (vocabulary.find(spelling) == no_token) return {};
        return {vocabulary.find(spelling)};
    }

    void read_pair_template(const Settings& settings) {
        if (settings.contains("taruca.tokenizer.pair_ids")) {
            const Settings::Integers& ids = settings.integers("taruca.tokenizer.pair_ids");
            const Settings::Integers& types = settings.integers("taruca.tokenizer.pair_types");
            for (size_t index = 0; index < std::min(ids.size(), types.size()); ++index) {
                if (ids[index] < second_text_id || ids[index] >= vocabulary.size() ||
                    !std::in_range<uint8_t>(types[index]))
                    fail(
                        "the tokenizer's template for pairs has the token {} of type {}, which is out of "
                        "range",
                        ids[index], types[index]);
                pair_template.emplace_back(ids[index], types[index]);
            }
            return;
        }
        // GGUF has no template. RoBERTa's kin separate the texts twice, and BERT's give the second a type.
        const bool is_roberta = prefix.size() == 1 && vocabulary.spelling(prefix.front()) == "<s>";
        const int second_type = is_roberta ? 0 : 1;
        const auto add = [&](const std::vector<Token>& tokens, int type) {
            for (const Token token : tokens) pair_template.emplace_back(token, type);
        };
        add(prefix, 0);
        pair_template.emplace_back(first_text_id, 0);
        add(suffix, 0);
        if (is_roberta && settings.flag("tokenizer.ggml.add_sep_token", true)) add(suffix, 0);
        pair_template.emplace_back(second_text_id, second_type);
        add(suffix, second_type);
    }

    void read_added_tokens(const Settings& settings, bool phi3_strips) {
        const auto marked = [&](std::string_view key) {
            std::vector<bool> marks(vocabulary.size());
            for (const Token token : vocabulary.read_ids(settings, key)) marks[token] = true;
            return marks;
        };
        const std::vector<bool> normalized = marked("taruca.tokenizer.normalized_ids");
        const std::vector<bool> left_strip = marked("taruca.tokenizer.left_strip_ids");
        const std::vector<bool> right_strip = marked("taruca.tokenizer.right_strip_ids");
        const std::vector<bool> single_word = marked("taruca.tokenizer.single_word_ids");
        for (Token token = 0; token < vocabulary.size(); ++token) {
            const bool is_control = vocabulary.type(token) == TokenType::control;
            if (!is_control && vocabulary.type(token) != TokenType::user_defined) continue;
            std::string_view text = vocabulary.spelling(token);
            if (std::holds_alternative<WordPieces>(cutter) && text.starts_with(space_mark))
                text.remove_prefix(space_mark.size());
            const bool strips = phi3_strips && text != "<unk>" && text != "<s>" && text != "<|endoftext|>";
            const AddedToken added{token, is_control, left_strip[token], right_strip[token] || strips,
                                   single_word[token]};
            swallows_space |= added.left_strip || added.right_strip;
            // Control tokens are always sought in the raw text, where it is known who wrote each byte.
            if (normalized[token] && !is_control) {
                normalized_tokens.add(normalizer.rewrite(text), added);
            } else {
                raw_tokens.add(text, added);
            }
        }
    }

    PromptTokens encode(std::string_view text, std::span<const ByteRange> trusted, Steps::Place place,
                        std::span<const size_t> offsets = {}) const {
        PromptTokens result;
        std::vector<Token>& tokens = result.tokens;
        Merger::Scratch scratch;
        const auto add_token = [&](Token token, size_t /*end*/) {
            tokens.push_back(token);
            if (place == Steps::Place::first) place = Steps::Place::later;
        };
        const Steps::Sink cut = [&](std::string_view piece) {
            if (const auto* merger = std::get_if<Merger>(&cutter))
                return merger->encode(piece, scratch, tokens);
            if (const auto* unigram = std::get_if<Unigram>(&cutter)) return unigram->encode(piece, tokens);
            std::get<WordPieces>(cutter).encode(piece, tokens);
        };
        const Steps::Sink split = [&](std::string_view plain) { pre_tokenizer.run(plain, place, cut); };
        const auto add_text = [&](std::string_view raw) {
            const size_t first = tokens.size();
            normalized_tokens.split(normalizer.rewrite(raw, place), {}, split, add_token);
            const size_t begin = raw.data() - text.data();
            for (; !offsets.empty() && offsets.front() <= begin + raw.size(); offsets = offsets.subspan(1)) {
                const std::string_view before = raw.substr(0, std::max(offsets.front(), begin) - begin);
                result.counts.push_back(first + count_inside(before, std::span(tokens).subspan(first)));
            }
        };
        raw_tokens.split(text, trusted, add_text, [&](Token token, size_t end) {
            for (; !offsets.empty() && offsets.front() < end; offsets = offsets.subspan(1))
                result.counts.push_back(tokens.size());
            add_token(token, end);
        });
        result.counts.insert(result.counts.end(), offsets.size(), tokens.size());
        return result;
    }

    // How many of `tokens` spell a start of `text` that is short of its end, where what follows could merge.
    size_t count_inside(std::string_view text, std::span<const Token> tokens) const {
        bool may_have_prefix = adds_space;
        size_t count = 0;
        for (; count < tokens.size(); ++count) {
            std::string_view bytes = vocabulary.bytes(tokens[count]);
            if (!text.starts_with(bytes) && bytes.starts_with(' ') && std::exchange(may_have_prefix, false))
                bytes.remove_prefix(1);
            if (!text.starts_with(bytes) || bytes.size() == text.size()) break;
            text.remove_prefix(bytes.size());
        }
        return count;
    }

    Vocabulary vocabulary;
    Steps normalizer;
    Steps pre_tokenizer;
    Cutter cutter;
    AddedTokens raw_tokens;
    AddedTokens normalized_tokens;
    std::vector<Token> prefix;  // what add_special puts around a text
    std::vector<Token> suffix;
    std::vector<std::pair<Token, int>> pair_template;  // tokens, or the places of the texts, with their types
    std::optional<Token> chat_bos;  // what a chat starts with, even if its template leaves it out
    bool adds_space;
    bool swallows_space = false;  // some added token does, on one side
};

Tokenizer::Tokenizer(const Settings& settings)
    : parts_(std::make_unique<Parts>(settings, read_recipe(settings))) {}
Tokenizer::~Tokenizer() = default;
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;

std::vector<Token> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
    const ByteRange trusted{0, options.parse_special ? text.size() : 0};
    const Steps::Place place = options.starts_text ? Steps::Place::first : Steps::Place::continued;
    std::vector<Token> tokens = parts_->encode(text, {&trusted, 1}, place).tokens;
    if (!options.add_special) return tokens;
    const std::vector<Token>& prefix = parts_->prefix;
    const bool has_prefix = std::ranges::mismatch(prefix, tokens).in1 == prefix.end();
    if (!has_prefix) tokens.insert(tokens.begin(), prefix.begin(), prefix.end());
    tokens.insert(tokens.end(), parts_->suffix.begin(), parts_->suffix.end());
    return tokens;
}

std::vector<Token> Tokenizer::encode(const Prompt& prompt) const {
    return encode_and_count(prompt, {}).tokens;
}

PromptTokens Tokenizer::encode_and_count(const Prompt& prompt, std::span<const size_t> offsets) const {
    std::vector<ByteRange> trusted;
    size_t end = 0;
    for (const PromptSpan& span : prompt) {
        const size_t begin = std::exchange(end, end + span.text.size());
        if (!span.origin.is_template) continue;
        if (trusted.empty() || trusted.back().end != begin) trusted.push_back({begin, end});
        trusted.back().end = end;
    }
    PromptTokens result = parts_->encode(prompt_text(prompt), trusted, Steps::Place::first, offsets);
    const std::optional<Token> start = parts_->chat_bos;
    if (start && (result.tokens.empty() || result.tokens.front() != *start)) {
        result.tokens.insert(result.tokens.begin(), *start);
        for (int& count : result.counts) ++count;
    }
    return result;
}

// Encoding a piece at a time allows for whatever the normalizer drops and the model fuses.
size_t Tokenizer::min_tokens(std::string_view text, size_t limit) const {
    constexpr size_t piece_bytes = 64 << 10;
    constexpr size_t tokens_for_a_cut = 128;  // through an added token, or a word that is unknown as a whole
    constexpr size_t margin = 3;              // a cut can shift every group of three digits in a number
    size_t count = 0;
    while (!text.empty() && count / margin <= limit) {
        size_t length = std::min(text.size(), piece_bytes);
        while (length < std::min(text.size(), piece_bytes + 3) && (text[length] & 0xC0) == 0x80) ++length;
        const std::string_view piece = text.substr(0, length);
        text.remove_prefix(length);
        const size_t tokens =
            encode(parts_->swallows_space ? trim_white_space(piece) : piece, {.add_special = false}).size();
        count += tokens - std::min(tokens, text.empty() ? 0 : tokens_for_a_cut);
    }
    return count / margin;
}

std::span<const Token> Tokenizer::prefix() const {
    return parts_->prefix;
}

std::span<const Token> Tokenizer::suffix() const {
    return parts_->suffix;
}

TokenPair Tokenizer::pair(std::span<const Token> first, std::span<const Token> second) const {
    TokenPair result;
    for (const auto& [token, type] : parts_->pair_template) {
        const std::span<const Token> tokens = token == first_text_id    ? first
                                              : token == second_text_id ? second
                                                                        : std::span(&token, 1);
        result.tokens.insert(result.tokens.end(), tokens.begin(), tokens.end());
        result.types.resize(result.tokens.size(), type);
    }
    return result;
}

std::string Tokenizer::decode(std::span<const Token> tokens, bool show_control) const {
    Detokenizer detokenizer(*this, {.show_control = show_control});
    std::string text;
    for (const Token token : tokens) text += detokenizer.push(token);
    return text + detokenizer.finish();
}

int32_t Tokenizer::size() const {
    return parts_->vocabulary.size();
}

std::optional<Token> Tokenizer::bos() const {
    return parts_->vocabulary.bos();
}

std::optional<Token> Tokenizer::eos() const {
    return parts_->vocabulary.eos();
}

bool Tokenizer::ends_generation(Token token) const {
    return parts_->vocabulary.contains(token) && parts_->vocabulary.ends_generation(token);
}

bool Tokenizer::is_control(Token token) const {
    return parts_->vocabulary.contains(token) && parts_->vocabulary.type(token) == TokenType::control;
}

std::string_view Tokenizer::bytes(Token token) const {
    return parts_->vocabulary.contains(token) ? parts_->vocabulary.bytes(token) : "";
}

Detokenizer::Detokenizer(const Tokenizer& tokenizer, DecodeOptions options)
    : tokenizer_(&tokenizer), options_(std::move(options)) {}

std::string Detokenizer::push(Token token) {
    std::string_view bytes = tokenizer_->bytes(token);
    const bool is_hidden = tokenizer_->is_control(token) && !options_.show_control &&
                           std::ranges::count(options_.markers, token) == 0;
    if (bytes.empty() || is_hidden) return {};
    if (std::exchange(options_.starts_text, false) && tokenizer_->parts_->adds_space &&
        bytes.starts_with(' '))
        bytes.remove_prefix(1);
    pending_ += bytes;

    std::string text;
    std::string_view rest = pending_;
    while (!rest.empty()) {
        const Utf8Character character = decode_utf8(rest);
        if (character.status == Utf8Status::incomplete) break;
        append_utf8(text, character.code);
        rest.remove_prefix(character.length);
    }
    pending_.erase(0, pending_.size() - rest.size());
    return text;
}

std::string Detokenizer::finish() {
    return repair_utf8(std::exchange(pending_, {}));
}

}  // namespace taruca
