#include "cli/responder.h"

#include <algorithm>

#include "base/system.h"
#include "base/units.h"
#include "cli/terminal.h"

namespace taruca {
namespace {

// Fewer rows than this would read the weights too often.
constexpr int fewest_prompt_rows = 64;
constexpr double interruptible_step_seconds = 1;

void write_text(std::string_view text) {
    // A file or a pipe gets the exact text.
    fmt::print("{}", is_terminal(stdout) ? printable_lines(text) : text);
    if (std::fflush(stdout) != 0) fail("cannot write to standard output");
}

std::string format_rate(int tokens, double seconds) {
    return tokens > 0 && seconds > 0 ? fmt::format(", {:.1f}/s", tokens / seconds) : "";
}

std::string format_timings(const Outcome& outcome, int context) {
    const bool prompt_was_read = outcome.finish != Finish::cancelled || outcome.reply_tokens > 0;
    const int read = prompt_was_read ? outcome.prompt_tokens - outcome.reused_tokens : 0;
    const char* ending = outcome.finish == Finish::cancelled    ? " | interrupted"
                         : outcome.finish == Finish::max_tokens ? " | stopped by -n"
                                                                : "";
    // The first token comes with the prompt.
    return fmt::format("prompt {} tokens ({} reused){} | reply {} tokens{} | context {}/{}{}",
                       outcome.prompt_tokens, outcome.reused_tokens,
                       format_rate(read, outcome.prompt_seconds), outcome.reply_tokens,
                       format_rate(outcome.reply_tokens - 1, outcome.reply_seconds),
                       outcome.prompt_tokens + outcome.reply_tokens, context, ending);
}

Reply stream(Engine& engine, RequestId id, bool interruptible) {
    std::string text;
    std::optional<Outcome> outcome;
    const auto show = [&](const Update& update) {
        write_text(update.text);
        text += update.text;
        outcome = update.outcome;
    };
    int rows = interruptible ? fewest_prompt_rows : std::numeric_limits<int>::max();
    while (!outcome) {
        const Stopwatch stopwatch;
        for (const Update& update : engine.step(rows)) show(update);
        if (!interruptible) continue;
        if (!outcome && Interrupts::take()) show(*engine.cancel(id));
        const double affordable =
            engine.last_rows().size() * interruptible_step_seconds / stopwatch.seconds();
        rows = std::max(static_cast<int>(std::min(affordable, 1e6)) / fewest_prompt_rows, 1) *
               fewest_prompt_rows;
    }
    return {std::move(text), std::move(*outcome)};
}

}  // namespace

Reply Responder::respond(std::span<const Message> messages) const {
    Request next = request;
    next.prompt = chat_template ? tokenizer.encode(chat_template->render(messages, true))
                                : tokenizer.encode(messages.back().content);
    next.decoding.starts_text = chat_template.has_value();
    Reply reply = stream(engine, engine.submit(std::move(next)), interruptible);
    // The terminal has echoed a ^C, which needs its line ended too.
    const bool line_is_open = !reply.text.empty() && !reply.text.ends_with('\n');
    if (line_is_open || reply.outcome.finish == Finish::cancelled) write_text("\n");
    if (reply.outcome.finish == Finish::error) throw Error(reply.outcome.detail);
    print_note(format_timings(reply.outcome, engine.context_length()));
    return reply;
}

}  // namespace taruca
