#pragma once

#include <optional>
#include <set>
#include <vector>

#include "text/chat/chat_request.h"
#include "text/chat/chat_template.h"
#include "text/chat/syntax.h"

namespace taruca::chat {

struct Turn;

// A template, and what it can do. What it cannot do is made up for in the messages that it is given.
struct Dialect {
    enum class TextWithCalls {
        kept,
        needs_our_calls,  // lost beside the template's calls, so the calls are written into the text
        as_reasoning,     // lost either way, unless it passes for reasoning
        put_back,         // lost either way, with no reasoning to pass for, so it is added to the prompt
    };

    ChatTemplate chat_template;

    const CallSyntax* calls = &generic_call_syntax();
    bool lists_tools = false;
    bool tools_need_user = false;  // it lists them in a user's turn
    bool writes_calls = false;
    bool writes_parallel_calls = true;
    bool writes_results = false;
    bool wants_arguments_as_text = false;
    bool wants_null_content = false;  // beside calls, when there is no text
    bool wants_tools_list = false;    // an empty one, when there are no tools
    TextWithCalls text_with_calls = TextWithCalls::kept;

    std::optional<ReasoningSyntax> reasoning;
    bool wants_reasoning_in_content = false;
    bool has_reasoning_switch = false;
    bool effort_is_switch = false;  // it reasons only if it is given one
    std::vector<Effort> efforts;    // ascending

    std::set<Role> wants_parts;  // whose content must be a list of parts, and not a string
    bool takes_first_system = true;
    bool takes_late_system = true;  // and leaves it in its place
    bool alternates = false;        // demands user, assistant, user...
};

// Finds all this out by rendering some short conversations.
Dialect study(ChatTemplate chat_template);

// Parts of such conversations: a tool, a turn with `count` calls of it, and the result of one.
Tool trial_tool();
Turn trial_call(const Dialect& dialect, size_t count);
Turn trial_result(const Dialect& dialect, size_t number);

}  // namespace taruca::chat
