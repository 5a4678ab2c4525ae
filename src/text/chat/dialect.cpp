#include "text/chat/dialect.h"

#include <algorithm>

#include "base/strings.h"
#include "text/chat/call_writer.h"
#include "text/chat/marker.h"
#include "text/chat/reply_parser.h"
#include "text/chat/variables.h"

namespace taruca::chat {
namespace {

constexpr size_t nowhere = std::string::npos;

// Each text of a trial is a word that no template holds, and that trimming leaves as it is.
class Student {
public:
    explicit Student(ChatTemplate chat_template) : dialect_{std::move(chat_template)} {}

    Dialect study() && {
        study_content(Role::user, {question_}, "QAsk");
        if (render({question_}).empty()) dialect_.wants_tools_list = true;
        study_content(Role::user, {question_}, "QAsk");
        study_content(Role::assistant, {question_, answer_, again_}, "QAnswer");
        study_content(Role::system, {text_turn(Role::system, "QRules"), question_}, "QRules");
        study_roles();
        study_calls();
        study_reasoning();
        study_efforts();
        if (dialect_.text_with_calls == Dialect::TextWithCalls::as_reasoning && !dialect_.reasoning)
            dialect_.text_with_calls = Dialect::TextWithCalls::put_back;
        return std::move(dialect_);
    }

private:
    // Templates for images loop over the parts of a content, and find no text in the characters of a string.
    void study_content(Role role, const std::vector<Turn>& turns, std::string_view word) {
        if (in_order(render(turns), {word})) return;
        dialect_.wants_parts.insert(role);
        const std::string prompt = render(turns);
        const bool prints_the_list = in_order(prompt, {fmt::format("'{}'}}]", word)}) ||
                                     in_order(prompt, {fmt::format("\"{}\"}}]", word)});
        if (!in_order(prompt, {word}) || prints_the_list) dialect_.wants_parts.erase(role);
    }

    void study_roles() {
        const Turn rules = text_turn(Role::system, "QRules");
        const Turn later_rules = text_turn(Role::system, "QLater");
        dialect_.takes_first_system =
            in_order(render({rules, question_, answer_, again_}), {"QRules", "QAsk"});
        dialect_.takes_late_system = in_order(render({rules, question_, answer_, later_rules, again_}),
                                              {"QRules", "QAnswer", "QLater", "QAgain"});
        dialect_.alternates = !in_order(render({question_, again_}), {"QAsk", "QAgain"});
    }

    void study_calls() {
        options_.tools = {&tool_, 1};
        dialect_.lists_tools = true;
        dialect_.lists_tools = in_order(render({question_}), {tool_.name});
        const std::string without_user = render({text_turn(Role::system, "QRules")});
        dialect_.tools_need_user =
            dialect_.lists_tools && !without_user.empty() && !contains(without_user, tool_.name);
        study_content(Role::tool, {question_, calling(1), result(0)}, "QResult0");
        if (!find_family_by_calls() && !find_family_by_sign()) {
            dialect_.calls = &generic_call_syntax();
            dialect_.lists_tools = false;
            return;
        }
        const CallSyntax& syntax = *dialect_.calls;
        const auto takes_our_calls = [&] {
            const Turn written{Role::assistant, write_calls(syntax, calling(1).calls)};
            return in_order(render({question_, written, result(0), answer_, again_}),
                            {"QValue0", "QResult0"});
        };
        dialect_.writes_results = dialect_.writes_calls || takes_our_calls();
        if (!dialect_.writes_calls) return;

        const size_t with_empty_content = render({question_, calling(1), result(0)}).size();
        dialect_.wants_null_content = true;
        const std::string with_null = render({question_, calling(1), result(0)});
        dialect_.wants_null_content =
            in_order(with_null, {"QValue0"}) && with_null.size() < with_empty_content;

        dialect_.writes_parallel_calls =
            in_order(render({question_, calling(2), result(0), result(1)}), {"QValue0", "QValue1"});

        Turn wordy = calling(1);
        wordy.content = answer_.content;
        wordy.reasoning = "QThought";
        if (in_order(render({question_, wordy, result(0)}), {"QAnswer", "QValue0"})) return;
        dialect_.text_with_calls = is_writable(syntax) && !syntax.has_channel && takes_our_calls()
                                       ? Dialect::TextWithCalls::needs_our_calls
                                       : Dialect::TextWithCalls::as_reasoning;
    }

    // The family is the one whose parser reads the template's own call back.
    bool find_family_by_calls() {
        for (const CallSyntax& syntax : call_syntaxes()) {
            if (!source_holds(syntax.sign) || !(dialect_.lists_tools || is_writable(syntax))) continue;
            dialect_.calls = &syntax;
            for (const bool as_text : {false, true}) {
                dialect_.wants_arguments_as_text = as_text;
                dialect_.writes_calls = reads_back(render({question_, calling(1), result(0)}));
                if (dialect_.writes_calls) return true;
            }
        }
        dialect_.wants_arguments_as_text = false;
        return false;
    }

    bool reads_back(const std::string& prompt) const {
        if (!in_order(prompt, {"QAsk", dialect_.calls->openers.front().trigger, "QValue0", "QResult0"}))
            return false;
        const auto parser = make_reply_parser(std::make_shared<ReplyShape>(
            ReplyShape{.calls = dialect_.calls, .tools = {signature_of(tool_)}}));
        ChatMessage reply;
        std::string_view text = std::string_view(prompt).substr(prompt.find("QAsk"));
        // A value between tags would run on into the next turn.
        if (dialect_.calls->notation == Notation::tagged) {
            const std::string_view end = dialect_.calls->after_arguments.back().substr(1);
            text = text.substr(0, text.find(end, text.find("QValue0")) + end.size());
        }
        append_deltas(reply, parser->push(text));
        append_deltas(reply, parser->finish());
        if (reply.calls.size() != 1) return false;
        std::erase_if(reply.calls[0].arguments, is_space);
        return reply.calls[0].arguments == R"({"key":"QValue0"})";
    }

    // Some templates list tools, but expect earlier calls in the text of the assistant's turns.
    bool find_family_by_sign() {
        if (!dialect_.lists_tools || in_order(render({question_, calling(1), result(0)}), {"QValue0"}))
            return false;
        const auto syntax = std::ranges::find_if(call_syntaxes(), [&](const CallSyntax& candidate) {
            return is_writable(candidate) && source_holds(candidate.sign);
        });
        if (syntax == call_syntaxes().end()) return false;
        dialect_.calls = &*syntax;
        return true;
    }

    void study_reasoning() {
        // A template may build its markers from parts.
        const auto holds = [this, sample = render({question_, answer_, again_})](std::string_view text) {
            return source_holds(text) || contains(sample, text);
        };
        const auto found = std::ranges::find_if(reasoning_syntaxes(), [&](const ReasoningSyntax& candidate) {
            return holds(candidate.sign) && (holds(candidate.open) || holds(candidate.close));
        });
        if (found == reasoning_syntaxes().end()) return;
        ReasoningSyntax& syntax = dialect_.reasoning.emplace(*found);

        const RenderOptions with_tools = std::exchange(options_, {.thinking = false});
        const std::string off = render({question_});
        options_.thinking = true;
        dialect_.has_reasoning_switch = render({question_}) != off;

        // Templates keep the reasoning of the last turn, or that of calls under way.
        options_.add_generation_prompt = false;
        Turn thinker = answer_;
        thinker.reasoning = "QThought";
        std::string prompt = render({question_, thinker});
        if (!in_order(prompt, {"QThought"}) && dialect_.writes_calls) {
            options_.tools = with_tools.tools;
            thinker.calls = calling(1).calls;
            prompt = render({question_, thinker, result(0)});
        }
        dialect_.wants_reasoning_in_content =
            !in_order(prompt, {"QThought"}) && !in_order(prompt, {"QAsk", syntax.close});
        copy_space(prompt, syntax.open, "QThought", syntax.after_open);
        copy_space(prompt, "QThought", syntax.close, syntax.before_close);
        copy_space(prompt, syntax.close, "QAnswer", syntax.after_close);
    }

    // A template that writes out any level that it is given is gpt-oss's or Muse's, which know three.
    void study_efforts() {
        if (!source_holds("reasoning_effort") && !source_holds("reasoning_strength")) return;
        options_ = {.thinking = true};
        if (in_order(render_at("QLevel"), {"QLevel"})) {
            dialect_.efforts = {Effort::low, Effort::medium, Effort::high};
            return;
        }
        const std::string by_default = render({question_});
        bool default_is_named = false;
        for (auto level = static_cast<int>(Effort::minimal); level <= static_cast<int>(Effort::max);
             ++level) {
            const std::string_view name = name_of(static_cast<Effort>(level));
            if (!quotes(name)) continue;
            const std::string prompt = render_at(name);
            if (!prompt.empty()) dialect_.efforts.push_back(static_cast<Effort>(level));
            default_is_named |= prompt == by_default;
        }
        const auto is_default = [&](std::string_view name) {
            return quotes(name) && render_at(name) == by_default;
        };
        if (!dialect_.has_reasoning_switch && !default_is_named && !dialect_.efforts.empty() &&
            (is_default("none") || is_default("no_think"))) {
            dialect_.has_reasoning_switch = dialect_.effort_is_switch = true;
            return;
        }
        // A template may name only its special levels, and take any other for its usual one.
        if (!default_is_named && render_at("medium") == by_default)
            dialect_.efforts.push_back(Effort::medium);
        std::ranges::sort(dialect_.efforts);
    }

    std::string render_at(std::string_view effort) {
        const std::string variables =
            fmt::format(R"({{"reasoning_effort": "{0}", "reasoning_strength": "{0}"}})", effort);
        options_.variables = {variables};
        std::string prompt = render({question_});
        options_.variables.clear();
        return prompt;
    }

    Turn calling(size_t count) const { return trial_call(dialect_, count); }
    Turn result(size_t number) const { return trial_result(dialect_, number); }

    // Empty if the template refuses.
    std::string render(const std::vector<Turn>& turns) const {
        try {
            return prompt_text(render_turns(dialect_, turns, options_));
        } catch (const Error&) {
            return "";
        }
    }

    bool source_holds(std::string_view text) const { return contains(dialect_.chat_template.source(), text); }

    bool quotes(std::string_view word) const {
        return source_holds(fmt::format("'{}'", word)) || source_holds(fmt::format("\"{}\"", word));
    }

    static bool in_order(std::string_view text, std::initializer_list<std::string_view> words) {
        size_t offset = 0;
        for (const std::string_view word : words) offset = text.find(word, offset);
        return offset != nowhere;
    }

    // Sets `space` if `text` holds `left` and `right` with nothing but line ends between.
    static void copy_space(std::string_view text, std::string_view left, std::string_view right,
                           std::string& space) {
        for (const std::string_view candidate : {"", "\n", "\n\n"}) {
            if (contains(text, fmt::format("{}{}{}", left, candidate, right))) space = candidate;
        }
    }

    Dialect dialect_;
    RenderOptions options_;
    const Turn question_ = text_turn(Role::user, "QAsk");
    const Turn answer_ = text_turn(Role::assistant, "QAnswer");
    const Turn again_ = text_turn(Role::user, "QAgain");
    const Tool tool_ = trial_tool();
};

}  // namespace

Tool trial_tool() {
    return {"QTool", "Tries the template",
            R"({"type": "object", "properties": {"key": {"type": "string", "description": "A key"}},
                "required": ["key"]})"};
}

Turn trial_call(const Dialect& dialect, size_t count) {
    Turn turn{Role::assistant};
    for (size_t number = 0; number < count; ++number) {
        turn.calls.push_back({call_id(*dialect.calls, "QTool", number), "QTool",
                              fmt::format(R"({{"key": "QValue{}"}})", number)});
    }
    return turn;
}

Turn trial_result(const Dialect& dialect, size_t number) {
    Turn turn = text_turn(Role::tool, fmt::format("QResult{}", number));
    turn.call_id = call_id(*dialect.calls, "QTool", number);
    turn.name = "QTool";
    return turn;
}

Dialect study(ChatTemplate chat_template) {
    return Student(std::move(chat_template)).study();
}

}  // namespace taruca::chat
