#include "cli/terminal/responder.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "cli/terminal/terminal.h"
#include "cli/terminal/word_wrap.h"
#include "os/launcher.h"
#include "os/progress.h"
#include "os/signals.h"
#include "os/system.h"

namespace taruca {
namespace {

class ReplyPrinter {
public:
    ReplyPrinter(bool wraps_answer, bool wraps_reasoning)
        : wraps_answer_(wraps_answer && output_may_reach_terminal()),
          wraps_reasoning_(wraps_reasoning && is_terminal(stderr)) {}

    void add(const ReplyDelta& delta) {
        if (is_reasoning_ != (delta.kind == ReplyDelta::Kind::reasoning)) {
            finish();
            if (is_reasoning_) print_dim("\n");
            is_reasoning_ = !is_reasoning_;
        }
        const bool wraps = is_reasoning_ ? wraps_reasoning_ : wraps_answer_;
        const int columns = wraps ? static_cast<int>(terminal_columns()) : 0;
        show(columns > 0 ? wrap_.add(printable_lines(delta.text), columns) : delta.text);
    }

    void finish() {
        show(std::exchange(wrap_, {}).finish());
        if (is_reasoning_) print_dim("\n");
    }

private:
    void show(std::string_view text) const {
        if (!text.empty()) is_reasoning_ ? print_dim(text) : write_output(text);
    }

    bool wraps_answer_;
    bool wraps_reasoning_;
    bool is_reasoning_ = false;
    WordWrap wrap_;
};

bool encode_with_progress(GenerationJob& job, const std::function<bool()>& is_wanted) {
    constexpr int steps = 1000;
    std::optional<ProgressBar> bar;
    const auto show = [&](std::string_view name, double share) {
        if (share == 1) return bar.reset();
        if (!bar) bar.emplace(fmt::format("encoding {}", name), steps, 0, ProgressBar::Unit::steps);
        bar->update(static_cast<uint64_t>(share * steps));
    };
    return job.encode_media({is_wanted, show});
}

std::string format_rate(int tokens, double seconds) {
    return tokens > 0 && seconds > 0 ? fmt::format(", {:.1f}/s", tokens / seconds) : "";
}

std::string format_timings(const Outcome& outcome, int context) {
    const bool was_prefilled = outcome.finish != Finish::cancelled || outcome.reply_tokens > 0;
    const int read = was_prefilled ? outcome.prompt_tokens - outcome.reused_tokens : 0;
    const char* ending = outcome.finish == Finish::cancelled    ? " | interrupted"
                         : outcome.finish == Finish::max_tokens ? " | stopped by -n"
                                                                : "";
    const std::string drafts = outcome.draft_n == 0 ? ""
                                                    : fmt::format(" | drafted {}, accepted {}",
                                                                  outcome.draft_n, outcome.draft_n_accepted);
    // The first token comes with the prompt.
    return fmt::format("prompt {} tokens ({} reused){} | reply {} tokens{}{} | context {}/{}{}",
                       outcome.prompt_tokens, outcome.reused_tokens,
                       format_rate(read, outcome.prefill_seconds), outcome.reply_tokens,
                       format_rate(outcome.reply_tokens - 1, outcome.decode_seconds), drafts,
                       outcome.prompt_tokens + outcome.reply_tokens, context, ending);
}

}  // namespace

GenerationJob Responder::prepare(std::vector<ChatMessage> messages) const {
    GenerationJob job(llm);
    job.options = options.request;
    if (chats) {
        ChatRequest chat{
            .messages = std::move(messages), .format = options.format, .reasoning = options.reasoning};
        job.add_chat(chat);
    } else {
        job.set_format(options.format);
        job.add_prompt(llm.tokenizer.encode(messages.back().content));
    }
    return job;
}

Choice Responder::respond(Service& service, GenerationJob job) const {
    const auto is_wanted = [this] { return !style.interruptible || !Interrupts::take(); };
    if (!encode_with_progress(job, is_wanted)) {
        write_output("\n");
        print_note("interrupted");
        return {.outcome = Outcome{Finish::cancelled}};
    }
    for (const std::string& warning : job.warnings) log_warning("{}", warning);

    ReplyStream stream(service, job);
    // A line end would spoil an answer that has a format.
    ReplyPrinter printer(style.wraps && options.format.kind == ResponseFormat::Kind::text, style.wraps);
    while (!job.reply->finished()) {
        constexpr std::chrono::milliseconds between_looks(20);  // for a Ctrl-C
        const auto event = style.interruptible ? stream.next(between_looks) : stream.next();
        if (event) std::ranges::for_each(event->deltas, [&](const ReplyDelta& delta) { printer.add(delta); });
        if (!is_wanted()) stream.cancel();
    }
    printer.finish();

    const Choice& choice = job.reply->choices().front();
    // The terminal has echoed a ^C, which needs its line ended too.
    const bool line_is_open = !choice.message.content.empty() && !choice.message.content.ends_with('\n');
    if (line_is_open || choice.outcome->finish == Finish::cancelled) write_output("\n");
    if (style.shows_timings) print_note(format_timings(*choice.outcome, llm.context));
    return choice;
}

}  // namespace taruca
