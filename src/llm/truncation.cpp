#include "llm/truncation.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "engine/chat_media.h"

namespace taruca {
namespace truncation {
namespace {

using Messages = std::vector<ChatMessage>;

// Agents put reminders after a tool's result, as the user's words. They belong to that step.
bool is_aside(const Messages& messages, size_t index) {
    return index > 0 && messages[index].role == Role::user && messages[index - 1].role == Role::tool;
}

// The messages from which a chat can go on: a user's, or an agent's next step after a tool's result. None
// lies between a call and its result. The first drops nothing.
std::vector<size_t> find_starts(const Messages& messages) {
    std::vector<size_t> starts;
    bool awaits_call = false;
    for (size_t index = messages.size(); index-- > 0;) {
        const ChatMessage& message = messages[index];
        awaits_call = message.role == Role::tool || (awaits_call && message.calls.empty());
        const bool is_step = message.role == Role::assistant && index > 0 &&
                             (messages[index - 1].role == Role::tool || is_aside(messages, index - 1));
        const bool is_turn = message.role == Role::user && !is_aside(messages, index);
        if (!awaits_call && (is_turn || is_step)) starts.push_back(index);
    }
    const auto is_instruction = [](const ChatMessage& one) {
        return one.role == Role::system || one.role == Role::developer;
    };
    if (!starts.empty() && std::ranges::all_of(std::span(messages).first(starts.back()), is_instruction))
        starts.pop_back();
    starts.push_back(0);
    std::ranges::reverse(starts);
    return starts;
}

// An agent's steps keep the user's message that set it to work, and the latest aside, which may be a new
// order.
Messages messages_from(const Messages& messages, size_t start) {
    size_t latest = start;
    while (latest > 0 && messages[latest].role != Role::user) --latest;
    size_t task = latest;
    while (task > 0 && (messages[task].role != Role::user || is_aside(messages, task))) --task;
    Messages kept;
    for (size_t index = 0; index < messages.size(); ++index) {
        const Role role = messages[index].role;
        if (index >= start || role == Role::system || role == Role::developer ||
            ((index == task || index == latest) && role == Role::user))
            kept.push_back(messages[index]);
    }
    return kept;
}

// One more than the context, if it is longer than that.
int count_tokens(ChatRequest chat, const Llm& llm, const Request& options) {
    llm.options.preamble.add_to(chat);
    try {
        const ChatMedia media(chat, llm.media.get(), options.cache_salt);
        return static_cast<int>(llm.chat().encode(chat, media.slots(), llm.context).size());
    } catch (const Error& error) {
        if (error.kind != ErrorKind::too_long) throw;
        return llm.context + 1;
    }
}

// The number from `low` to `high` with the most factors of two. `low` is positive.
size_t roundest(size_t low, size_t high) {
    return high & ~(std::bit_floor((low - 1) ^ high) - 1);
}

}  // namespace
}  // namespace truncation

// Each new cut makes the whole prompt be read again, and a client sends all of its chat every time. So of the
// cuts that keep at least half of what could be kept, this takes the one with the roundest number, which
// stays the choice for many turns.
bool drop_oldest_turns(ChatRequest& chat, const Llm& llm, const Request& options) {
    const std::vector<size_t> starts = truncation::find_starts(chat.messages);
    if (starts.size() == 1) return false;
    // Nothing shifts the context, so the reply needs room of its own.
    int limit =
        llm.context - std::clamp(options.max_tokens.value_or(llm.context), 1, std::max(llm.context / 4, 1));
    const int whole = truncation::count_tokens(chat, llm, options);
    if (whole <= limit) return false;

    truncation::Messages all = std::exchange(chat.messages, {});
    const auto tokens = [&](size_t start) {
        ChatRequest shorter = chat;
        shorter.messages = truncation::messages_from(all, start);
        return truncation::count_tokens(std::move(shorter), llm, options);
    };
    const auto first_within = [&](size_t from, int count) {
        const auto is_over = [&](size_t start) { return tokens(start) > count; };
        return static_cast<size_t>(std::partition_point(starts.begin() + from, starts.end() - 1, is_over) -
                                   starts.begin());
    };
    // If no cut leaves that room, the history and the reply share what there is.
    const int shortest = tokens(starts.back());
    if (shortest > limit) limit = std::midpoint(shortest, llm.context);
    if (whole <= std::min(limit, llm.context - 1)) {
        chat.messages = std::move(all);
        return false;
    }
    const size_t least = first_within(1, limit);
    const size_t most = std::max(first_within(least, std::midpoint(shortest, limit)) - 1, least);
    chat.messages = truncation::messages_from(all, starts[truncation::roundest(least, most)]);
    return true;
}

}  // namespace taruca
