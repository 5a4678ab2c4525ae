#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/utf8.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/merger.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/vocabulary.h"

namespace taruca {
namespace {

// How a model tokenizes: what its GGUF keys imply, unless taruca.tokenizer.* says exactly.
struct Recipe {
    Settings::Texts normalizer;
    Settings::Texts pre_tokenizer;
    bool is_exact = false;
    bool byte_level = false;
    bool by_score = false;
    bool ignore_merges = false;
    bool adds_space = false;  // before the text, which decoding then removes
    bool adds_bos = false;
};

const TokenizerRule& named_rule(const Settings& settings) {
    const std::string_view name = settings.text("tokenizer.ggml.pre", "");
    if (name.empty() || name == "default")
        log_warning(
            "the model names no rule in tokenizer.ggml.pre, which may degrade its output; convert it again");
    const TokenizerRule* rule = find_tokenizer_rule(name.empty() ? "default" : name);
    if (rule == nullptr)
        fail(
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
    if (model != "gpt2" && model != "llama" && model != "gemma4")
        fail(
            "the model's tokenizer is '{}'{}, which Taruca does not support; it supports byte-level BPE "
            "(gpt2) "
            "and SentencePiece BPE (llama, gemma4)",
            model,
            model == "bert" ? " (WordPiece)"
            : model == "t5" ? " (Unigram)"
                            : "");

    Recipe recipe{.is_exact = settings.contains("taruca.tokenizer.pre_tokenizer"),
                  .byte_level = model == "gpt2"};
    recipe.adds_space =
        !recipe.byte_level && settings.flag("tokenizer.ggml.add_space_prefix", model == "llama");
    if (recipe.is_exact) {
        if (settings.contains("taruca.tokenizer.normalizer"))
            recipe.normalizer = settings.texts("taruca.tokenizer.normalizer");
        recipe.pre_tokenizer = settings.texts("taruca.tokenizer.pre_tokenizer");
        recipe.ignore_merges = settings.flag("taruca.tokenizer.ignore_merges", false);
    } else if (recipe.byte_level) {
        const TokenizerRule& rule = named_rule(settings);
        recipe.normalizer = rule.normalizer;
        recipe.pre_tokenizer = rule.pre_tokenizer;
        recipe.adds_bos = recipe.ignore_merges = rule.ignore_merges;
    } else {
        if (recipe.adds_space) recipe.normalizer.push_back("prepend " + std::string(space_mark));
        recipe.normalizer.emplace_back("mark_spaces");
        if (model == "gemma4") recipe.pre_tokenizer = {R"(isolate \n+)"};
        recipe.adds_bos = recipe.by_score = model == "llama";
    }
    recipe.adds_bos = model == "gemma4" || settings.flag("tokenizer.ggml.add_bos_token", recipe.adds_bos);
    return recipe;
}

Merger::Options merger_options(const Settings& settings, const Recipe& recipe, const Vocabulary& vocabulary) {
    std::optional<Token> fallback = vocabulary.read_id(settings, "taruca.tokenizer.fallback_id");
    if (!recipe.is_exact && !recipe.byte_level)
        fallback = vocabulary.read_id(settings, "tokenizer.ggml.unknown_token_id")
                       .value_or(vocabulary.find("<unk>"));
    return {.by_score = recipe.by_score,
            .ignore_merges = recipe.ignore_merges,
            .strict = recipe.is_exact,
            .fallback = fallback.value_or(no_token),
            .fuse_fallback = settings.flag("taruca.tokenizer.fuse_fallback", true)};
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
          normalizer(recipe.normalizer),
          pre_tokenizer(recipe.pre_tokenizer),
          merger(settings, vocabulary, merger_options(settings, recipe, vocabulary)),
          prefix(vocabulary.read_ids(settings, "taruca.tokenizer.prefix_ids")),
          suffix(vocabulary.read_ids(settings, "taruca.tokenizer.suffix_ids")),
          adds_space(recipe.adds_space) {
        if (recipe.adds_bos && vocabulary.bos()) prefix = {*vocabulary.bos()};
        if (recipe.adds_bos && !recipe.is_exact) chat_bos = vocabulary.bos();
        if (settings.flag("tokenizer.ggml.add_eos_token", false) && vocabulary.eos())
            suffix = {*vocabulary.eos()};
        read_added_tokens(settings, recipe.by_score && is_phi3(settings));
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
            const std::string_view text = vocabulary.spelling(token);
            const bool strips = phi3_strips && text != "<unk>" && text != "<s>" && text != "<|endoftext|>";
            const AddedToken added{token, is_control, left_strip[token], right_strip[token] || strips,
                                   single_word[token]};
            // Control tokens are always sought in the raw text, where it is known who wrote each byte.
            if (normalized[token] && !is_control) {
                normalized_tokens.add(normalizer.rewrite(text), added);
            } else {
                raw_tokens.add(text, added);
            }
        }
    }

    std::vector<Token> encode(std::string_view text, std::span<const ByteRange> trusted) const {
        std::vector<Token> tokens;
        Merger::Scratch scratch;
        bool is_first = true;
        const std::function<void(Token)> add_token = [&](Token token) {
            tokens.push_back(token);
            is_first = false;
        };
        const Steps::Sink merge = [&](std::string_view piece) { merger.encode(piece, scratch, tokens); };
        const Steps::Sink split = [&](std::string_view plain) { pre_tokenizer.run(plain, is_first, merge); };
        const Steps::Sink normalize = [&](std::string_view raw) {
            normalized_tokens.split(normalizer.rewrite(raw), {}, split, add_token);
        };
        raw_tokens.split(text, trusted, normalize, add_token);
        return tokens;
    }

    Vocabulary vocabulary;
    Steps normalizer;
    Steps pre_tokenizer;
    Merger merger;
    AddedTokens raw_tokens;
    AddedTokens normalized_tokens;
    std::vector<Token> prefix;  // what add_special puts around a text
    std::vector<Token> suffix;
    std::optional<Token> chat_bos;  // what a chat starts with, even if its template leaves it out
    bool adds_space;
};

Tokenizer::Tokenizer(const Settings& settings)
    : parts_(std::make_unique<Parts>(settings, read_recipe(settings))) {}
Tokenizer::~Tokenizer() = default;
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;

std::vector<Token> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
    const ByteRange trusted{0, options.parse_special ? text.size() : 0};
    std::vector<Token> tokens = parts_->encode(text, {&trusted, 1});
    if (!options.add_special) return tokens;
    const std::vector<Token>& prefix = parts_->prefix;
    const bool has_prefix = std::ranges::mismatch(prefix, tokens).in1 == prefix.end();
    if (!has_prefix) tokens.insert(tokens.begin(), prefix.begin(), prefix.end());
    tokens.insert(tokens.end(), parts_->suffix.begin(), parts_->suffix.end());
    return tokens;
}

std::vector<Token> Tokenizer::encode(const Prompt& prompt) const {
    std::vector<ByteRange> trusted;
    size_t end = 0;
    for (const PromptSpan& span : prompt) {
        const size_t begin = std::exchange(end, end + span.text.size());
        if (span.origin != Origin::template_text) continue;
        if (trusted.empty() || trusted.back().end != begin) trusted.push_back({begin, end});
        trusted.back().end = end;
    }
    std::vector<Token> tokens = parts_->encode(prompt_text(prompt), trusted);
    const std::optional<Token> start = parts_->chat_bos;
    if (start && (tokens.empty() || tokens.front() != *start)) tokens.insert(tokens.begin(), *start);
    return tokens;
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
