#include "protocols/raw_prompts.h"

#include <algorithm>

#include "llm/generation_job.h"
#include "protocols/request_options.h"

namespace taruca {
namespace {

// An editor's text cannot forge a marker.
constexpr EncodeOptions plain = {.add_special = false, .parse_special = false};
constexpr EncodeOptions continued = {.add_special = false, .parse_special = false, .starts_text = false};

void append(std::vector<Token>& tokens, const std::vector<Token>& more) {
    tokens.insert(tokens.end(), more.begin(), more.end());
}

void require_room(const std::vector<Token>& tokens, const Field& blamed, int max_tokens) {
    if (std::ssize(tokens) > max_tokens)
        refuse_field(blamed.path(), prompt_too_long(tokens.size(), max_tokens));
}

void append_text(std::vector<Token>& tokens, std::string_view text, const Field& blamed, const Llm& model,
                 EncodeOptions options, int max_tokens) {
    try {
        require_plausible_length(text, model.tokenizer, max_tokens);
    } catch (const Error& error) {
        refuse_field(blamed.path(), error);
    }
    append(tokens, model.tokenizer.encode(text, options));
    require_room(tokens, blamed, max_tokens);
}

// A list that holds an id is one prompt, whose strings and ids are joined.
std::vector<Field> split_prompts(const Field& prompt) {
    if (prompt.is_text()) return {prompt};
    if (!prompt.is_list() || prompt.size() == 0)
        prompt.wrong("a string, an array of token ids, or an array of those");
    if (std::ranges::any_of(prompt.items(), &Field::is_number)) return {prompt};
    if (prompt.size() > max_choices)
        prompt.refuse(fmt::format("it may hold at most {} prompts", max_choices));
    std::vector<Field> prompts;
    std::ranges::copy(prompt.items(), std::back_inserter(prompts));
    return prompts;
}

const InfillTokens& infill_tokens(const Llm& model, const Field& blamed) {
    if (model.infill) return *model.infill;
    blamed.refuse("this model has no fill-in-the-middle tokens; use a code model that has them");
}

std::vector<Token> read_other_files(const Field& files, const Llm& model, const InfillTokens& marks) {
    std::vector<Token> tokens;
    const auto add = [&](std::optional<Token> mark, const std::string& text) {
        if (mark) tokens.push_back(*mark);
        append_text(tokens, text, files, model, continued, model.context);
    };
    if (files.size() > 0 && marks.repository) add(marks.repository, "project\n");
    for (const Field& file : files.items()) {
        add(marks.file, marks.file ? file.object()["filename"].text("file") + "\n" : "\n\n");
        add(std::nullopt, file["text"].text());
    }
    if (files.size() > 0) add(marks.file, marks.file ? "current\n" : "\n\n");
    return tokens;
}

RawPrompt make_gap_prompt(const Llm& model, const InfillTokens& marks, const std::vector<Token>& other_files,
                          const std::vector<Token>& prefix, const std::vector<Token>& suffix) {
    std::vector<Token> tokens = model.tokenizer.encode("");
    if (!tokens.empty()) tokens.resize(tokens.front() == model.tokenizer.bos() ? 1 : 0);  // never an EOS
    append(tokens, other_files);
    const auto add = [&](bool is_suffix) {
        tokens.push_back(is_suffix ? marks.suffix : marks.prefix);
        append(tokens, is_suffix ? suffix : prefix);
    };
    add(model.options.suffix_first);
    add(!model.options.suffix_first);
    tokens.push_back(marks.middle);
    return {tokens, model.tokenizer.decode(tokens, true)};
}

}  // namespace

std::vector<Token> read_tokens(const Field& field, const Llm& model, EncodeOptions options, int max_tokens) {
    std::vector<Token> tokens;
    if (field.is_text()) {
        append_text(tokens, field.text(), field, model, options, max_tokens);
        return tokens;
    }
    if (!field.is_list()) field.wrong("a string or an array of token ids");
    for (const Field& part : field.items()) {
        if (part.is_text()) append_text(tokens, part.text(), field, model, options, max_tokens);
        if (!part.is_text()) tokens.push_back(read_token(part, model));
        options.add_special = false;
    }
    require_room(tokens, field, max_tokens);
    return tokens;
}

std::vector<RawPrompt> read_prompts(const Field& prompt, const Llm& model) {
    std::vector<RawPrompt> prompts;
    for (const Field& field : split_prompts(prompt)) {
        std::vector<Token> tokens = read_tokens(field, model, {}, model.context);
        std::string text = field.is_text() ? field.text() : model.tokenizer.decode(tokens, true);
        prompts.push_back({std::move(tokens), std::move(text)});
    }
    return prompts;
}

std::vector<RawPrompt> read_gap_prompts(const Field& body, const Llm& model) {
    const InfillTokens& marks = infill_tokens(model, body["suffix"]);
    const std::vector<Token> suffix = read_tokens(body["suffix"], model, continued, model.context);
    const std::vector<Field> prefixes = split_prompts(body["prompt"]);
    if (suffix.size() * (prefixes.size() - 1) > max_counted_tokens)
        body["suffix"].refuse("it is too long to go with so many prompts; send fewer at a time");
    std::vector<RawPrompt> prompts;
    prompts.reserve(prefixes.size());
    for (const Field& prefix : prefixes)
        prompts.push_back(
            make_gap_prompt(model, marks, {}, read_tokens(prefix, model, plain, model.context), suffix));
    return prompts;
}

RawPrompt read_infill_prompt(const Field& body, const Llm& model) {
    const InfillTokens& marks = infill_tokens(model, body["input_prefix"]);
    std::vector<Token> prefix = read_tokens(body["input_prefix"], model, plain, model.context);
    // `prompt` is the cursor's own line, up to the cursor.
    if (body["prompt"])
        append(prefix, read_tokens(body["prompt"], model, prefix.empty() ? plain : continued, model.context));
    return make_gap_prompt(model, marks, read_other_files(body["input_extra"], model, marks), prefix,
                           read_tokens(body["input_suffix"], model, continued, model.context));
}

}  // namespace taruca
