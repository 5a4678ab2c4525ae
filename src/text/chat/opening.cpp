#include "text/chat/opening.h"

#include <algorithm>
#include <utility>

#include "text/chat/call_writer.h"

namespace taruca::chat {
namespace {

// Puts each text before the last trigger that precedes its call_id.
Prompt put_back(const Prompt& prompt, std::span<const Turn> texts, std::string_view trigger) {
    Prompt whole;
    Prompt from_trigger;
    for (const PromptSpan& span : prompt) {
        std::string_view text = span.text;
        const size_t place = span.origin == Origin::template_text ? text.rfind(trigger) : std::string::npos;
        if (place != std::string::npos) {
            append_prompt(whole, std::exchange(from_trigger, {}));
            append_text(whole, text.substr(0, place), span.origin);
            text.remove_prefix(place);
        }
        append_text(from_trigger, text, span.origin);
        if (!texts.empty() && !whole.empty() && text == texts.front().call_id) {
            append_prompt(whole, texts.front().content);
            texts = texts.subspan(1);
        }
    }
    append_prompt(whole, from_trigger);
    return whole;
}

Prompt render_fitted(const Dialect& dialect, std::vector<Turn> turns, const RenderOptions& options) {
    turns = fit_turns(dialect, std::move(turns), options.tools);
    if (dialect.text_with_calls != Dialect::TextWithCalls::put_back)
        return render_turns(dialect, turns, options);
    std::vector<Turn> texts;
    for (Turn& turn : turns) {
        if (turn.calls.empty() || turn.content.empty()) continue;
        texts.push_back(
            {.role = turn.role, .content = std::exchange(turn.content, {}), .call_id = turn.calls[0].id});
    }
    return put_back(render_turns(dialect, turns, options), texts, dialect.calls->openers.front().trigger);
}

// Compacting a conversation can leave it with no user's turn, which some templates refuse, and others need
// for their list of tools.
Prompt render(const Dialect& dialect, std::vector<Turn> turns, const RenderOptions& options) {
    if (std::ranges::count(turns, Role::user, &Turn::role) == 0) {
        try {
            if (options.tools.empty() || !dialect.tools_need_user)
                return render_fitted(dialect, turns, options);
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is given a user's turn next
        }
        const bool has_system = !turns.empty() && turns.front().role == Role::system;
        turns.insert(turns.begin() + (has_system ? 1 : 0), text_turn(Role::user, "Continue."));
    }
    return render_fitted(dialect, std::move(turns), options);
}

// Only the template's own text counts: a message may end in a marker too.
Stage stage_after(const Prompt& prompt, const ReasoningSyntax& syntax) {
    if (prompt.empty() || prompt.back().origin != Origin::template_text) return Stage::before_reasoning;
    std::string_view tail = prompt.back().text;
    tail = tail.substr(0, tail.find_last_not_of(" \n") + 1);
    if (tail.ends_with(syntax.open)) return Stage::reasoning;
    if (syntax.close == syntax.answer_close) return Stage::before_reasoning;  // it ends every message
    return tail.ends_with(syntax.close) ? Stage::after_reasoning : Stage::before_reasoning;
}

// The template writes the turn with a stand-in for its text, which it might otherwise trim.
Opening continue_answer(const Dialect& dialect, std::vector<Turn> turns, RenderOptions options) {
    constexpr std::string_view stand_in = "QContinued";
    const Prompt answer = std::exchange(turns.back().content, {{std::string(stand_in), Origin::message}});
    options.add_generation_prompt = false;
    Prompt prompt = render(dialect, std::move(turns), options);
    for (; !prompt.empty(); prompt.pop_back()) {
        const size_t place = prompt.back().text.rfind(stand_in);
        if (place == std::string::npos) continue;
        prompt.back().text.resize(place);
        if (place == 0) prompt.pop_back();
        append_prompt(prompt, answer);
        const Stage stage = answer.empty() ? Stage::after_reasoning : Stage::answer;
        const bool has_opened_answer = dialect.reasoning && !dialect.reasoning->answer_open.empty();
        return {std::move(prompt), has_opened_answer ? Stage::answer : stage, true, prompt_text(answer)};
    }
    fail("the chat template drops the assistant's last message, so it cannot be continued");
}

void turn_reasoning_off(const Dialect& dialect, Opening& opening) {
    const ReasoningSyntax& syntax = *dialect.reasoning;
    if (opening.stage == Stage::reasoning) {
        append_text(opening.prompt, syntax.before_close + std::string(syntax.close) + syntax.after_close,
                    Origin::template_text);
        opening.stage = Stage::after_reasoning;
    }
    // A template that only ever strips reasoning need not be a reasoning model's.
    const bool writes_open = dialect.chat_template.source().find(syntax.open) != std::string::npos;
    if (opening.stage == Stage::before_reasoning && !dialect.has_reasoning_switch && writes_open) {
        append_prompt(opening.prompt, write_reasoning(syntax, ""));
        opening.stage = Stage::after_reasoning;
    }
}

}  // namespace

bool is_continued(std::span<const Turn> turns) {
    return !turns.empty() && turns.back().role == Role::assistant && turns.back().calls.empty();
}

Opening open_reply(const Dialect& dialect, std::vector<Turn> turns, const RenderOptions& options) {
    std::optional<std::string> reasoning;  // to be continued
    if (options.add_generation_prompt && is_continued(turns)) {
        Turn& last = turns.back();
        if (!last.content.empty() || last.marked == Turn::Marked::closed)
            return continue_answer(dialect, std::move(turns), options);
        if (!last.reasoning.empty() || last.marked == Turn::Marked::opened)
            reasoning = std::move(last.reasoning);
        turns.pop_back();
    }
    Opening opening{render(dialect, std::move(turns), options)};
    if (!dialect.reasoning || !options.add_generation_prompt) return opening;

    const ReasoningSyntax& syntax = *dialect.reasoning;
    opening.stage = stage_after(opening.prompt, syntax);
    if (options.thinking == false) turn_reasoning_off(dialect, opening);
    if (!reasoning || opening.stage == Stage::after_reasoning) return opening;
    if (opening.stage == Stage::before_reasoning)
        append_text(opening.prompt, std::string(syntax.open) + syntax.after_open, Origin::template_text);
    append_text(opening.prompt, *reasoning, Origin::message);
    return {std::move(opening.prompt), Stage::reasoning, true};
}

}  // namespace taruca::chat
