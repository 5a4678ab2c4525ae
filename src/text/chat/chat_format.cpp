#include "text/chat/chat_format.h"

#include <algorithm>
#include <set>

#include "base/strings.h"
#include "base/utf8.h"
#include "text/chat/attachments.h"
#include "text/chat/blame.h"
#include "text/chat/boundaries.h"
#include "text/chat/opening.h"
#include "text/chat/reply_grammar.h"
#include "text/tokenizer/unicode.h"

namespace taruca {
namespace {

using chat::blaming;
using chat::Dialect;

// A dialect in one vocabulary.
struct Voice {
    Dialect dialect;
    std::vector<chat::Boundaries> boundaries;  // without tools, and with them
    std::vector<Token> reasoning_markers;      // the control tokens among the markers
    std::vector<Token> markers;                // with those of calls
    std::vector<std::string> own_markers;      // those that an assistant's earlier text may hold
};

void add_control_tokens(std::vector<Token>& tokens, const Tokenizer& tokenizer,
                        const std::vector<std::string_view>& texts) {
    for (const std::string_view text : texts) {
        for (const Token token : tokenizer.encode(text, {.add_special = false})) {
            if (tokenizer.is_control(token) && std::ranges::count(tokens, token) == 0)
                tokens.push_back(token);
        }
    }
}

Voice voice_of(ChatTemplate chat_template, const Tokenizer& tokenizer, std::string_view variables) {
    Voice voice{chat::study(std::move(chat_template))};
    const Tool tool = chat::trial_tool();
    for (const size_t count : {0, 1})
        voice.boundaries.emplace_back(voice.dialect, chat::RenderOptions{{&tool, count}, {variables}});

    const std::optional<chat::ReasoningSyntax>& reasoning = voice.dialect.reasoning;
    if (reasoning) {
        add_control_tokens(voice.reasoning_markers, tokenizer, {reasoning->open, reasoning->close});
        add_control_tokens(voice.reasoning_markers, tokenizer, reasoning->ignored);
    }
    const chat::CallSyntax& calls = *voice.dialect.calls;
    voice.markers = voice.reasoning_markers;
    for (const chat::Opener& opener : calls.openers)
        add_control_tokens(voice.markers, tokenizer, {opener.trigger, opener.rest});
    add_control_tokens(voice.markers, tokenizer, calls.after_name);
    add_control_tokens(voice.markers, tokenizer, calls.after_arguments);
    add_control_tokens(
        voice.markers, tokenizer,
        {calls.between_names, calls.tags.before_key, calls.tags.after_key, calls.tags.after_value,
         calls.separator, calls.closer, calls.notation == chat::Notation::gemma ? chat::gemma_quote : ""});

    // Where a reply has channels, its markers are also those that start a turn.
    if (reasoning && !reasoning->answer_open.empty()) return voice;
    for (const Token token : voice.markers) {
        if (!tokenizer.ends_generation(token)) voice.own_markers.emplace_back(tokenizer.bytes(token));
    }
    return voice;
}

// Every family must be able to write the name with no escapes, and to tell where it ends.
void check_name(std::string_view name) {
    constexpr size_t longest = 256;
    if (name.empty() || name.size() > longest)
        fail("a tool's name must have from 1 to {} bytes, but this one has {}", longest, name.size());
    const bool has_control = std::ranges::any_of(name, [](uint8_t byte) { return byte < ' '; });
    if (has_control || name.front() == ' ' || name.back() == ' ' ||
        name.find_first_of("\"\\<>[]{}()") != std::string_view::npos) {
        fail("the tool's name '{}' holds a bracket, a quote or the like; use letters, digits, _, - and .",
             name);
    }
}

// Returns those that may be called.
std::vector<chat::Signature> check_tools(const ChatRequest& request) {
    std::vector<chat::Signature> callable;
    std::set<std::string_view> names;
    for (const Tool& tool : request.tools) {
        const std::string field = fmt::format("tools[{}]", names.size());
        blaming(field + ".name", [&] {
            check_name(tool.name);
            if (!names.insert(tool.name).second) fail("two tools are named '{}'", tool.name);
        });
        chat::Signature signature = blaming(field + ".parameters", [&] { return chat::signature_of(tool); });
        const bool is_chosen = request.tool_choice == ToolChoice::named
                                   ? tool.name == request.chosen_tool
                                   : request.tool_choice != ToolChoice::none;
        if (is_chosen && tool.callable) callable.push_back(std::move(signature));
    }
    if (callable.empty() && request.tool_choice == ToolChoice::required)
        blame("tool_choice", "a tool call is required, but there are no tools");
    if (callable.empty() && request.tool_choice == ToolChoice::named) {
        blame("tool_choice",
              fmt::format("'{:.80}' is not among the tools", repair_utf8(request.chosen_tool)));
    }
    return callable;
}

// A model learns how to call only where the template lists tools, so with none there the later ones go there.
std::vector<Tool> tools_to_list(std::span<const Tool> tools) {
    std::vector<Tool> listed;
    std::ranges::copy_if(tools, std::back_inserter(listed), &Tool::listed);
    if (listed.empty()) std::ranges::copy_if(tools, std::back_inserter(listed), &Tool::callable);
    return listed;
}

// An effort implies reasoning, and the later options override the earlier.
void apply(const ReasoningOptions& reasoning, chat::RenderOptions& options) {
    if (reasoning.budget && *reasoning.budget < 0)
        blame("reasoning", fmt::format("the budget is {}, but must be 0 or more", *reasoning.budget));
    if (reasoning.yields && options.thinking == false) return;
    if (reasoning.effort) options.effort = reasoning.effort;
    if (reasoning.effort || reasoning.enabled) options.thinking = reasoning.enabled.value_or(true);
    if (reasoning.effort == Effort::none || reasoning.budget == 0) options.thinking = false;
}

[[noreturn]] void fail_on_length(const Error& error) {
    throw Error(error.what(), error.kind, "messages");
}

// Rendering and tokenizing take many times a text's own memory, so they are spared what cannot fit.
void check_length(const std::vector<std::string_view>& texts, const Tokenizer& tokenizer,
                  std::optional<int> max_tokens) {
    constexpr size_t usual_bytes = 16;  // for each token of the limit: up to this, checking is not worth it
    const size_t limit = std::max(max_tokens.value_or(0), 0);
    size_t bytes = 0;
    for (const std::string_view text : texts) bytes += text.size();
    if (!max_tokens || bytes <= std::max<size_t>(usual_bytes * limit, 1 << 20)) return;
    size_t tokens = 0;
    for (const std::string_view text : texts) {
        tokens += tokenizer.min_tokens(text, limit - tokens);
        if (tokens > limit)
            fail_on_length(prompt_too_long(tokens, *max_tokens).within("counting only its start"));
    }
}

// What is left of the messages if a template trims them and strips all reasoning.
std::vector<std::string_view> texts_kept(const Dialect& dialect, std::span<const ChatMessage> messages) {
    std::vector<std::string_view> texts;
    for (const ChatMessage& message : messages) {
        const bool may_be_reasoning = message.role == Role::assistant && dialect.reasoning &&
                                      (dialect.text_with_calls == Dialect::TextWithCalls::as_reasoning ||
                                       contains(message.content, dialect.reasoning->open) ||
                                       contains(message.content, dialect.reasoning->close));
        if (!may_be_reasoning) texts.push_back(trim_white_space(message.content));
    }
    return texts;
}

// The turns with text that is not in the prompt.
std::vector<size_t> find_dropped(std::span<const chat::Turn> turns, const Prompt& prompt) {
    const std::set<int> seen = messages_in(prompt);
    const auto is_dropped = [&](const PromptSpan& span) {
        return span.origin.index >= 0 && !seen.contains(span.origin.index) &&
               !trim_white_space(span.text).empty();
    };
    std::vector<size_t> dropped;
    for (size_t index = 0; index < turns.size(); ++index) {
        // Text beside calls may go as reasoning, which templates strip.
        if (turns[index].calls.empty() && std::ranges::any_of(turns[index].content, is_dropped))
            dropped.push_back(index);
    }
    return dropped;
}

// Quotes each at the start of the next user's turn or result that the template keeps.
void retell(std::span<chat::Turn> turns, std::span<const size_t> dropped) {
    constexpr std::string_view speakers[] = {"System: ", "System: ", "User: ", "Assistant: ", "Tool: "};
    Prompt quoted;
    for (size_t index = 0; index < turns.size(); ++index) {
        chat::Turn& turn = turns[index];
        if (std::ranges::binary_search(dropped, index)) {
            const Origin origin{false, turn.content.front().origin.index};
            chat::append_text(quoted, speakers[static_cast<int>(turn.role)], origin);
            chat::append_prompt(quoted, turn.content);
            chat::append_text(quoted, "\n\n", origin);
        } else if (!quoted.empty() && (turn.role == Role::user || turn.role == Role::tool)) {
            chat::append_prompt(quoted, turn.content);
            turn.content = std::exchange(quoted, {});
        }
    }
}

chat::SlottedTokens encode_whole(const Prompt& prompt, std::span<const MediaSlot> slots,
                                 const Tokenizer& tokenizer, std::optional<int> max_tokens,
                                 std::span<const size_t> offsets = {}) {
    std::vector<std::string_view> texts;
    for (const PromptSpan& span : prompt) texts.emplace_back(span.text);
    check_length(texts, tokenizer, max_tokens);
    chat::SlottedTokens encoded = chat::encode_slots(prompt, slots, tokenizer, offsets);
    if (max_tokens && std::ssize(encoded.tokens) > *max_tokens)
        fail_on_length(prompt_too_long(encoded.tokens.size(), *max_tokens));
    // An answer that passed over an image in silence would mislead.
    std::set<size_t> placed;
    for (const MediaPlace& place : encoded.places) placed.insert(place.slot);
    if (placed.size() < slots.size())
        blame("messages", "the chat template drops a message that holds an image or audio");
    return encoded;
}

}  // namespace

struct ChatFormat::Parts {
    struct Rendering {
        const Voice& voice;
        std::vector<chat::Signature> callable;
        std::vector<Tool> listed;
        chat::RenderOptions options;
        std::vector<chat::Turn> turns;
        chat::Opening opening;
    };

    Parts(const ChatTemplate& chat_template, const Tokenizer& model_tokenizer, std::string_view variables)
        : tokenizer(model_tokenizer),
          compiler(tokenizer),
          default_variables(variables),
          default_reasoning(chat::check_variables(variables)),
          plain(voice_of(chat_template, tokenizer, variables)) {
        try {
            if (auto other = chat_template.for_tools())
                for_tools = voice_of(std::move(*other), tokenizer, variables);
        } catch (const Error& error) {
            tool_warning = fmt::format("the model's tool_use template is not used: {}", error.what());
        }
    }

    const Voice& voice(bool has_tools) const { return has_tools && for_tools ? *for_tools : plain; }

    Rendering render(const ChatRequest& request, std::optional<int> max_tokens = {}) const {
        if (request.messages.empty()) blame("messages", "there must be at least one message");
        std::vector<Tool> listed = tools_to_list(request.tools);
        Rendering result{voice(!listed.empty()),
                         check_tools(request),
                         std::move(listed),
                         {.variables = {default_variables, request.template_variables},
                          .add_generation_prompt = request.add_generation_prompt}};
        result.options.tools = result.listed;
        apply(default_reasoning, result.options);
        apply(blaming("chat_template_kwargs",
                      [&] { return chat::check_variables(request.template_variables); }),
              result.options);
        apply(request.reasoning, result.options);
        if (result.options.thinking == false) result.options.effort = Effort::none;

        const Dialect& dialect = result.voice.dialect;
        check_length(texts_kept(dialect, request.messages), tokenizer, max_tokens);
        result.turns = chat::gather_turns(dialect, request.messages, result.voice.own_markers);
        result.opening = blaming("messages", [&] {
            try {
                return chat::open_reply(dialect, result.turns, result.options);
            } catch (const Error&) {
                if (request.tools.empty() || !dialect.lists_tools) throw;
                result.options.plain_schemas = true;
                return chat::open_reply(dialect, result.turns, result.options);
            }
        });
        if (const std::vector<size_t> dropped = find_dropped(result.turns, result.opening.prompt);
            !dropped.empty()) {
            retell(result.turns, dropped);
            result.opening =
                blaming("messages", [&] { return chat::open_reply(dialect, result.turns, result.options); });
            if (!find_dropped(result.turns, result.opening.prompt).empty())
                blame("messages", "the chat template drops the text of a message");
        }
        return result;
    }

    const Tokenizer& tokenizer;
    GrammarCompiler compiler;
    std::string default_variables;
    ReasoningOptions default_reasoning;
    Voice plain;
    std::optional<Voice> for_tools;
    std::string tool_warning;
};

ChatFormat::ChatFormat(const Settings& settings, const Tokenizer& tokenizer,
                       std::string_view default_variables)
    : parts_(std::make_shared<Parts>(ChatTemplate(settings), tokenizer, default_variables)) {}
ChatFormat::~ChatFormat() = default;
ChatFormat::ChatFormat(ChatFormat&&) noexcept = default;
ChatFormat& ChatFormat::operator=(ChatFormat&&) noexcept = default;

Prompt ChatFormat::render(const ChatRequest& request, std::span<const MediaSlot> slots) const {
    return chat::spell_slots(parts_->render(request).opening.prompt, slots);
}

std::vector<Token> ChatFormat::encode(const ChatRequest& request, std::span<const MediaSlot> slots,
                                      std::optional<int> max_tokens) const {
    const Prompt prompt = parts_->render(request, max_tokens).opening.prompt;
    return encode_whole(prompt, slots, parts_->tokenizer, max_tokens).tokens;
}

PreparedChat ChatFormat::prepare(const ChatRequest& request, std::span<const MediaSlot> slots,
                                 std::optional<int> max_tokens) const {
    const Tokenizer& tokenizer = parts_->tokenizer;
    auto [voice, callable, listed, options, turns, opening] = parts_->render(request, max_tokens);
    auto [tokens, places, boundaries] =
        encode_whole(opening.prompt, slots, tokenizer, max_tokens,
                     voice.boundaries[listed.empty() ? 0 : 1].find(turns, opening.prompt));
    // The same prompt can resume only from a boundary that is short of the whole.
    for (int& length : boundaries) length = std::min<int>(length, std::ssize(tokens) - 1);
    std::erase_if(boundaries, [](int length) { return length <= 0; });
    boundaries.erase(std::unique(boundaries.begin(), boundaries.end()), boundaries.end());

    const auto shape = std::make_shared<const chat::ReplyShape>(
        chat::ReplyShape{.calls = voice.dialect.calls,
                         .tools = std::move(callable),
                         .reasoning = voice.dialect.reasoning,
                         .stage = opening.stage,
                         .continued = opening.continued,
                         .separate_reasoning = request.reasoning.separate,
                         .has_format = request.format.kind != ResponseFormat::Kind::text});
    const std::shared_ptr<const Grammar> grammar = chat::compile_reply(parts_->compiler, request, *shape);

    const bool must_call =
        request.tool_choice == ToolChoice::required || request.tool_choice == ToolChoice::named;
    const std::string written = shape->has_format && !must_call ? opening.answer : "";
    if (!written.empty() && !grammar->start(written))
        blame("messages", "the assistant's last message does not start the response format");
    // A template's switch is only advice to the model.
    const std::optional<int> budget = options.thinking == false ? 0 : request.reasoning.budget;

    PreparedChat chat{.prompt = std::move(tokens),
                      .boundaries = std::move(boundaries),
                      .decoding = {.starts_text = !opening.continued,
                                   .markers = shape->tools.empty() ? voice.reasoning_markers : voice.markers},
                      .media = std::move(places)};
    chat.make_parser = [shape] { return chat::make_reply_parser(shape); };
    chat.make_answer_finder = [shape] { return chat::make_answer_finder(*shape); };
    chat.make_constraint = [grammar, written, shape, budget, &tokenizer] {
        std::unique_ptr<Constraint> constraint = grammar ? grammar->start(written) : nullptr;
        if (!budget) return constraint;
        return chat::limit_reasoning(std::move(constraint), *shape, *budget, tokenizer);
    };

    if (grammar) std::ranges::copy(grammar->warnings(), std::back_inserter(chat.warnings));
    if (!request.tools.empty() && !parts_->tool_warning.empty())
        chat.warnings.push_back(parts_->tool_warning);
    if (options.plain_schemas)
        chat.warnings.emplace_back("the chat template fails on a tool's schema, so it is given simpler ones");
    return chat;
}

std::string_view ChatFormat::tool_syntax() const {
    return parts_->voice(true).dialect.calls->name;
}

bool ChatFormat::can_reason() const {
    return parts_->plain.dialect.reasoning.has_value();
}

// Clients shorten a conversation only on wording that they know, so this has both Anthropic's and OpenAI's.
Error prompt_too_long(size_t tokens, int context) {
    return Error(
        fmt::format(
            "prompt is too long: {0} tokens > {1} maximum. This model's maximum context length is {1} "
            "tokens, with the reply",
            tokens, context),
        ErrorKind::too_long);
}

}  // namespace taruca
