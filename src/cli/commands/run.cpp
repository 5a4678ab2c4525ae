#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/log.h"
#include "base/units.h"
#include "cli/attachments.h"
#include "cli/commands.h"
#include "cli/foreign_flags.h"
#include "cli/ranks.h"
#include "cli/terminal/chat.h"
#include "cli/terminal/draft_log.h"
#include "cli/terminal/terminal.h"
#include "models/registry.h"
#include "os/file.h"
#include "os/signals.h"
#include "os/system.h"

namespace taruca {
namespace {

constexpr std::string_view context_remedy =
    "shorten the prompt, or raise -c if the model and the memory allow";

// "-" is standard input. The line end that editors and `echo` put last is no part of the prompt.
std::string read_prompt_text(const std::string& path) {
    std::string text = path == "-" ? read_input_text() : read_text_file(path);
    if (text.ends_with('\n')) text.pop_back();
    return text;
}

std::string read_prompt_file(const std::string& path) {
    std::string text = read_prompt_text(path);
    if (text.empty()) {
        fail("{} is empty; give a prompt there or with -p, or chat from a terminal",
             path == "-" ? "standard input" : path);
    }
    return text;
}

// Nothing if the user is to be asked.
std::optional<std::string> gather_prompt(const std::vector<std::string>& words,
                                         std::optional<std::string> text,
                                         const std::optional<std::string>& path) {
    if (!words.empty() && text)
        fail_usage("there is a prompt in -p, and also '{:.80}'; give one", words.front());
    if (!words.empty()) text = fmt::format("{}", fmt::join(words, " "));
    if (text) require_utf8(*text, words.empty() ? "-p" : "PROMPT");
    if (path) return (text ? *text + "\n\n" : "") + read_prompt_file(*path);
    if (is_terminal(stdin)) return text;
    if (!text) return read_prompt_file("-");
    const std::string piped = words.empty() ? "" : read_prompt_text("-");
    return piped.empty() ? *text : *text + "\n\n" + piped;
}

// `flag` is one that needs a template, or empty.
void check_template(const Llm& llm, std::string_view flag) {
    if (has_chat_template(llm.checkpoint.settings)) return;
    if (!flag.empty())
        fail(
            "{} needs a chat template, and this model has none; use an instruction model, or --chat-template",
            flag);
    if (decoder_start(llm.checkpoint)) return;  // it answers a plain text
    log_warning(
        "this model has no chat template, so it continues your text, as with --raw; for a chat, use "
        "an instruction model");
}

GenerationJob prepare_first(const Responder& responder, const ChatSetup& setup, size_t turns,
                            std::string text) {
    try {
        return responder.prepare(messages_for(
            setup.conversation, turns, {.content = std::move(text), .attachments = setup.attachments}));
    } catch (const Error& error) {
        if (error.kind != ErrorKind::too_long) throw;
        fail(error.kind, "{}; {}", error.what(), context_remedy);
    }
}

// A path that exists wins over a saved chat's name, and the command line over what was saved.
void start_conversation(ChatSetup& setup, const std::string& name,
                        const std::vector<std::string>& arguments) {
    const bool is_named = std::ranges::count(saved_chat_names(), name) > 0 && !present(name);
    const std::filesystem::path path = is_named ? saved_chat_path(name) : std::filesystem::path(name);
    setup.conversation.model = name;
    if (!is_named && !holds_saved_chat(path)) return;
    SavedChat saved = read_saved_chat(path);
    saved.parameters = without_flags(std::move(saved.parameters), arguments);
    if (setup.conversation.system) saved.system = setup.conversation.system;
    setup.conversation = std::move(saved);
    setup.saved_at = path;
}

bool environment_forbids_history() {
    return std::ranges::any_of(std::array{"TARUCA_NO_HISTORY", "OLLAMA_NOHISTORY"}, [](const char* name) {
        const std::string value = lower_case(environment_variable(name));
        return !value.empty() && value != "0" && value != "false";
    });
}

void load_weights(ChatModel& model, const Responder& responder, bool is_chat, DraftWatcher watcher) {
    const Stopwatch stopwatch;
    model.load({.interruptible = is_chat}, std::move(watcher));
    print_note(fmt::format("loaded in {:.1f} s, seed {}", stopwatch.seconds(),
                           static_cast<int64_t>(responder.options.request.sampling.seed)));
}

void answer_once(ChatModel& model, const ChatSetup& setup, const std::string& prompt,
                 const std::optional<std::string>& draft_log_path) {
    const Responder responder = responder_for(model.llm(), setup);
    GenerationJob job = prepare_first(responder, setup, setup.conversation.messages.size() / 2, prompt);
    // The engine may write to it for as long as the model is loaded.
    const auto draft_log = draft_log_path ? std::make_shared<DraftLog>(*draft_log_path) : nullptr;
    DraftWatcher watcher;
    if (draft_log) watcher = [draft_log, write = draft_log->watcher()](auto... parts) { write(parts...); };
    load_weights(model, responder, false, std::move(watcher));

    // A signal takes effect once the cache is saved.
    std::optional<Interrupts> interrupts;
    if (setup.style.interruptible) interrupts.emplace(Interrupts::Catch::first_stop);
    const Finish finish = responder.respond(model.service(), std::move(job)).outcome->finish;
    model.unload();
    interrupts.reset();
    if (finish == Finish::cancelled || Interrupts::take()) {
        interrupt_this_process();
        fail("interrupted");  // the process was started with SIGINT ignored
    }
    if (finish == Finish::context_full) {
        log_warning("the reply was cut short by the context of {} tokens; {}", model.llm().context,
                    context_remedy);
    }
    if (draft_log) draft_log->commit();
}

}  // namespace

void run_command(CommandLine& line) {
    std::string name;
    std::vector<std::string> words;
    std::optional<std::string> text;
    std::optional<std::string> path;
    std::optional<std::string> draft_log_path;
    ChatSetup setup{.keeps_history = !environment_forbids_history()};
    std::optional<std::string>& system = setup.conversation.system;
    LlmOptions options;
    line.add_required("MODEL", name, "A GGUF file, a Hugging Face folder, a model's name or a saved chat");
    line.add("PROMPT", words, "Answer this, followed by any text that is piped in, and exit");
    line.add("-p,--prompt", text, "Answer this and exit");
    line.add("-f,--file", path, "Answer this file's text, after any prompt; - is standard input");
    line.add("--system,--system-prompt,-sys", system, "The system message");
    line.add("--system-prompt-file,-sysf", Arity::one, "The same, from a file",
             [&](const FlagValue& value) { system = read_prompt_file(value.text); });
    line.add("--raw,-no-cnv", setup.raw, "Continue the prompt as it is, with no chat template");
    line.add("--no-wrap,--nowordwrap", Arity::none, "Do not break a terminal's lines between words",
             [&](const FlagValue&) { setup.style.wraps = false; });
    line.add("--no-history", Arity::none, "Keep nothing that you type on disk (or set TARUCA_NO_HISTORY=1)",
             [&](const FlagValue&) { setup.keeps_history = false; });
    add_attachment_options(line, setup.attachments);
    line.add("--draft-log", draft_log_path, "Write a head's or a draft model's own logits to this file");
    add_all_options(line, options);
    parse_with_foreign_flags(line);
    setup.format = std::exchange(options.format, {});  // so that a chat can end it

    // All that can be wrong with the command line shows before the model is fetched.
    const std::string_view chat_flag = system                      ? "--system"
                                       : setup.attachments.empty() ? ""
                                                                   : "--image, --audio or --video";
    if (setup.raw && !chat_flag.empty())
        fail_usage("{} needs the chat template, which --raw skips; drop one of them", chat_flag);
    if (setup.raw && options.settings.chat_template)
        fail_usage("--raw skips --chat-template; drop one of them");
    if (system) require_utf8(*system, "--system");
    const auto ranks = join_ranks(line, options);
    const std::optional<std::string> prompt = gather_prompt(words, text, path);
    if (draft_log_path && !prompt) fail_usage("--draft-log needs a prompt");
    start_conversation(setup, name, line.arguments());
    options.model.output_rows = 1;
    if (setup.raw || (prompt && setup.attachments.empty() && setup.saved_at.empty()))
        options.text_only = true;
    const bool saves_cache = options.model.cache_folder.has_value();
    if (prompt && !saves_cache) options.request.use_cache = false;  // snapshots would be wasted
    setup.style.interruptible = !prompt || saves_cache;

    // A bad format, file or prompt shows before the weights are read.
    ChatModel model(setup.conversation.model, std::move(options), context_in(setup.conversation.parameters));
    if (!setup.raw) check_template(model.llm(), chat_flag);
    if (prompt) return answer_once(model, setup, *prompt, draft_log_path);
    prepare_first(responder_for(model.llm(), setup), setup, 0, "Hello");
    load_weights(model, responder_for(model.llm(), setup), true, {});
    hold_chat(model, std::move(setup));
}

}  // namespace taruca
