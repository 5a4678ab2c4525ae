#include "formats/tokenizer_json_steps.h"

#include <algorithm>

#include "base/error.h"
#include "formats/tokenizer_rules.h"

namespace taruca {
namespace {

void require_text(const JsonField& field, std::string_view text) {
    if (field.text() != text) field.unsupported(fmt::format("only \"{}\"", text));
}

void require_replacement(const JsonField& replace, std::string_view from, std::string_view to) {
    const JsonField pattern = replace["pattern"]["String"];
    if (!pattern || pattern.text() != from || replace["content"].text() != to)
        replace.unsupported(fmt::format(R"(Replace only from "{}" to "{}")", from, to));
}

Settings::Texts normalizer_steps(const JsonField& normalizer) {
    Settings::Texts steps;
    for (const JsonField& member : stage_members(normalizer, "normalizers")) {
        std::string type = member["type"].text();
        if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
            for (char& letter : type) letter += 'a' - 'A';
            steps.push_back(type);
        } else if (type == "Prepend") {
            require_text(member["prepend"], space_mark);
            steps.push_back("prepend " + member["prepend"].text());
        } else if (type == "Replace") {
            require_replacement(member, " ", space_mark);
            steps.emplace_back("mark_spaces");
        } else {
            member["type"].unsupported("NFC, NFD, NFKC, NFKD, Prepend and Replace");
        }
    }
    return steps;
}

std::string split_step(const JsonField& behavior, bool invert, const std::string& pattern) {
    const std::string name = behavior ? behavior.text() : "Isolated";
    if (name == "Isolated") return "isolate " + pattern;
    if (name == "Contiguous") return "join_runs " + pattern;
    if (name == "Removed") return (invert ? "keep " : "remove ") + pattern;
    if (name == "MergedWithPrevious") return (invert ? "join_next " : "join_previous ") + pattern;
    if (name == "MergedWithNext") return (invert ? "join_previous " : "join_next ") + pattern;
    behavior.unsupported("Isolated, Contiguous, Removed, MergedWithPrevious and MergedWithNext");
}

std::string pattern_of(const JsonField& pattern) {
    if (pattern["Regex"]) return pattern["Regex"].text();
    std::string escaped;
    for (const char character : pattern["String"].text()) {
        if (std::string_view(R"(\^$.|?*+()[]{})").find(character) != std::string_view::npos) escaped += '\\';
        escaped += character;
    }
    return escaped;
}

void add_metaspace_steps(const JsonField& metaspace, Settings::Texts& steps) {
    require_text(metaspace["replacement"], space_mark);
    const std::string mark(space_mark);
    steps.emplace_back("mark_spaces");
    const JsonField field = metaspace["prepend_scheme"];
    const std::string scheme = field                                      ? field.text()
                               : metaspace["add_prefix_space"].flag(true) ? "always"
                                                                          : "never";
    if (scheme == "always") {
        steps.push_back("ensure_prefix " + mark);
    } else if (scheme == "first") {
        steps.push_back("ensure_first_prefix " + mark);
    } else if (scheme != "never") {
        field.unsupported("always, first and never");
    }
    if (metaspace["split"].flag(true)) steps.push_back("join_next " + mark);
}

Settings::Texts pre_tokenizer_steps(const JsonField& pre_tokenizer) {
    Settings::Texts steps;
    for (const JsonField& member : stage_members(pre_tokenizer, "pretokenizers")) {
        const std::string type = member["type"].text();
        if (type == "Split") {
            steps.push_back(
                split_step(member["behavior"], member["invert"].flag(), pattern_of(member["pattern"])));
        } else if (type == "Digits") {
            steps.emplace_back(member["individual_digits"].flag() ? R"(isolate \p{N})" : R"(isolate \p{N}+)");
        } else if (type == "Punctuation") {
            steps.push_back(split_step(member["behavior"], false, R"([\p{P}!-/:-@\[-`{-~])"));
        } else if (type == "ByteLevel") {
            if (member["add_prefix_space"].flag(true)) steps.emplace_back("ensure_prefix  ");
            if (member["use_regex"].flag(true)) steps.emplace_back(gpt2_split_step);
            steps.emplace_back("spell_bytes");
        } else if (type == "Metaspace") {
            add_metaspace_steps(member, steps);
        } else {
            member["type"].unsupported("ByteLevel, Metaspace, Split, Digits and Punctuation");
        }
    }
    return steps;
}

// Decoding undoes the pre-tokenizer, so a decoder only has to be one that does just that.
void check_decoder(const JsonField& decoder, bool byte_level) {
    for (const JsonField& member : stage_members(decoder, "decoders")) {
        const std::string type = member["type"].text();
        if (byte_level) {
            if (type != "ByteLevel") member["type"].unsupported("only ByteLevel in a byte-level tokenizer");
        } else if (type == "Replace") {
            require_replacement(member, space_mark, " ");
        } else if (type == "Strip") {
            if (member["content"].text() != " " || member["start"].integer() > 1 ||
                member["stop"].integer() != 0)
                member.unsupported("Strip only of one leading space");
        } else if (type != "Metaspace" && type != "ByteFallback" && type != "Fuse") {
            member["type"].unsupported("Metaspace, Replace, ByteFallback, Fuse and Strip");
        }
    }
}

void check_model(const JsonField& model) {
    // Old files leave the type out.
    const std::string type = model["type"]                       ? model["type"].text()
                             : model["max_input_chars_per_word"] ? "WordPiece"
                             : model["vocab"].is_list()          ? "Unigram"
                                                                 : "BPE";
    if (type != "BPE")
        fail("{} is {}, which Taruca does not support; it supports only BPE", model.name(), type);
    if (!model["vocab"].is_object()) model["vocab"].wrong("an object");
    if (!model["merges"].is_list()) model["merges"].wrong("a list");
    if (model["dropout"] && model["dropout"].number() != 0) model["dropout"].unsupported("only null");
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
        if (model[key]) require_text(model[key], "");
    }
}

}  // namespace

std::vector<JsonField> stage_members(const JsonField& stage, const std::string& key) {
    if (!stage) return {};
    if (stage["type"].text() != "Sequence") return {stage};
    std::vector<JsonField> members;
    for (const JsonField& item : stage[key].items()) {
        for (JsonField& member : stage_members(item, key)) members.push_back(std::move(member));
    }
    return members;
}

void read_tokenizer_steps(const JsonField& file, Settings& settings) {
    check_model(file["model"]);
    const Settings::Texts normalizer = normalizer_steps(file["normalizer"]);
    const Settings::Texts pre_tokenizer = pre_tokenizer_steps(file["pre_tokenizer"]);
    const auto has_step = [&](std::string_view start) {
        const auto matches = [&](const std::string& step) { return step.starts_with(start); };
        return std::ranges::any_of(normalizer, matches) || std::ranges::any_of(pre_tokenizer, matches);
    };
    const bool byte_level = has_step("spell_bytes");
    if (byte_level == has_step("mark_spaces"))
        file["pre_tokenizer"].unsupported("BPE with either ByteLevel or SentencePiece's spaces");
    check_decoder(file["decoder"], byte_level);

    const bool ignore_merges = file["model"]["ignore_merges"].flag();
    settings.set("tokenizer.ggml.model", std::string(byte_level ? "gpt2" : "llama"));
    settings.set("tokenizer.ggml.add_space_prefix",
                 !byte_level && (has_step("prepend") || has_step("ensure")));
    settings.set("taruca.tokenizer.normalizer", normalizer);
    settings.set("taruca.tokenizer.pre_tokenizer", pre_tokenizer);
    settings.set("taruca.tokenizer.ignore_merges", ignore_merges);
    for (const TokenizerRule& rule : tokenizer_rules()) {
        if (rule.normalizer == normalizer && rule.pre_tokenizer == pre_tokenizer &&
            rule.ignore_merges == ignore_merges)
            settings.set("tokenizer.ggml.pre", std::string(rule.names.substr(0, rule.names.find(' '))));
    }
}

}  // namespace taruca
