#include "cli/terminal/chat.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/suggestion.h"
#include "cli/attachments.h"
#include "cli/model_facts.h"
#include "cli/terminal/chat_input.h"
#include "cli/terminal/terminal.h"
#include "engine/chat_media.h"
#include "hub/short_name.h"
#include "os/file.h"
#include "os/signals.h"
#include "os/system.h"
#include "text/chat/chat_template.h"

namespace taruca {
namespace terminal_chat {
namespace {

constexpr std::string_view help = R"(/clear         Start a new conversation
/retry         Answer the last message again
/undo          Forget the last message and its reply
/trim          Forget the older half of the conversation, to make room
/system TEXT   Set the system message; without TEXT, remove yours
/read FILE     Add a text file to the next message
/image FILE    Attach an image likewise
/audio FILE    Attach a recording likewise
/video FILE    Attach a video likewise
/set           Change the temperature and other settings
/show          Show the model, its parameters or its template
/save NAME     Save this chat
/load NAME     Go on with a saved chat, or start one with another model
/list          List both
/exit          Leave; so does Ctrl-D

Ctrl-C stops a reply, or drops what you have typed. Tab completes a command.
Up recalls a message, and Ctrl-R searches for one. A paste is one message.
For several lines, put """ before and after them, or press Alt-Enter.
)";

constexpr std::string_view set_help =
    R"(/set parameter NAME VALUE   Such as temperature 0.2; with no VALUE, the default
/set system TEXT            The system message
/set think [EFFORT]         Or nothink: whether the model reasons
/set format json            Or a JSON Schema; noformat ends it
/set history                Or nohistory: whether what you type is kept on disk
/set wordwrap               Or nowordwrap
/set verbose                Or quiet: whether timings follow a reply
)";

constexpr std::string_view show_help = R"(/show info         What the model is
/show parameters   Those that '/set parameter' changes
/show system       The system message
/show template     The chat template
/show license      The model's licence
)";

constexpr uint64_t max_read_bytes = 64 << 20;

void print_lines(std::string_view text) {
    fmt::print(stderr, "{}{}", printable_lines(text), text.ends_with('\n') ? "" : "\n");
}

[[noreturn]] void refuse_word(const std::string& command, const std::string& word) {
    fail("there is no '{} {:.40}'; {}", command, word,
         suggestion(word, words_after(command), "see /help " + command.substr(1)));
}

using FileVersion = std::pair<std::filesystem::path, FileStamp>;

class Chat {
public:
    Chat(ChatModel& model, ChatSetup setup) : model_(model), setup_(std::move(setup)) {}

    bool keeps_history() const { return setup_.keeps_history; }
    void stop_history() { setup_.keeps_history = false; }

    void greet() const {
        print_note(responder().chats
                       ? "Type a message. /help lists the commands, and Ctrl-D leaves."
                       : "Type a text for the model to continue. Ctrl-C stops it, and Ctrl-D leaves.");
        if (!setup_.saved_at.empty()) recount();
    }

    void handle(const std::string& input) {
        const auto [word, rest] = split_first_word(input);
        if (word != "/save") asked_about_ = {};
        try {
            is_command(word) ? obey(word, std::string(trimmed(rest, " \t\n"))) : send(without_quotes(input));
        } catch (const Error& error) {
            // The device or the output failed, not this one message. A full or faulty disk must not end the
            // chat.
            if (error.kind == ErrorKind::internal && !has_word("/save /read /image /audio /video", word))
                throw;
            log_line("error: ", error.what());
        }
    }

private:
    void obey(const std::string& word, const std::string& rest) {
        if (word == "/help" || word == "/?")
            return print_lines(rest.ends_with("set") ? set_help : rest.ends_with("show") ? show_help : help);
        if (word == "/image") return attach(Modality::image, rest);
        if (word == "/audio") return attach(Modality::audio, rest);
        if (word == "/video") return attach(Modality::video, rest);
        if (word == "/read") return read(rest);
        if (word == "/system") return set_system(rest);
        if (word == "/set") return set(rest);
        if (word == "/show") return show(rest);
        if (word == "/save") return save(rest);
        if (word == "/load") return load(rest);
        if (rest.empty()) {
            if (word == "/clear") return clear();
            if (word == "/trim") return forget(0, (turns() + 1) / 2);
            if (word == "/undo") return undo();
            if (word == "/retry" || word == "/regen") return retry();
            if (word == "/list") return list();
        }
        const std::string nearest = nearest_word(word, words_after(""));
        print_note(fmt::format("That is not a command; {} To send it as a message, put a space before it.",
                               nearest.empty()   ? "see /help."
                               : nearest == word ? word + " takes nothing after it."
                                                 : "did you mean " + nearest + "?"));
    }

    size_t turns() const { return setup_.conversation.messages.size() / 2; }

    Responder responder() const {
        Responder responder = responder_for(model_.llm(), setup_);
        responder.options.request.sampling.seed += retries_;
        return responder;
    }

    // The files wait for a message that is answered.
    void send(const std::string& text) {
        if (text.empty()) return print_note("There is nothing between the quotes.");
        if (!answer({.content = files_ + text, .attachments = setup_.attachments}, turns())) return;
        files_.clear();
        setup_.attachments.clear();
    }

    // Answers `message` as if only the first `earlier` turns had come before it. False if there is no reply.
    bool answer(ChatMessage message, size_t earlier) {
        try {
            const Responder own = responder();
            Choice reply = own.respond(model_.service(),
                                       own.prepare(messages_for(setup_.conversation, earlier, message)));
            if (reply.outcome->finish == Finish::context_full) explain_full_context(true);
            if (reply.outcome->finish == Finish::cancelled && reply.message.content.empty()) return false;
            std::vector<ChatMessage>& messages = setup_.conversation.messages;
            messages.resize(2 * earlier);
            messages.push_back(std::move(message));
            messages.push_back(std::move(reply.message));
            messages.back().role = Role::assistant;
            return true;
        } catch (const Error& error) {
            if (error.kind != ErrorKind::too_long) throw;
            log_line("error: ", error.what());
            explain_full_context(earlier > 0);
            return false;
        }
    }

    void explain_full_context(bool has_turns) const {
        if (has_turns && responder().chats) {
            log_info(
                "The context is full. /trim forgets the older half of the conversation, and /clear all of "
                "it.");
        }
        log_info("Up recalls your message. '/set num_ctx N' allows more, if the model and the memory do.");
    }

    void attach(Modality modality, const std::string& path) {
        if (path.empty()) return print_note("Give a file's path after the command.");
        if (!responder().chats) return print_note("Without a chat template the model reads only text.");
        ChatRequest trial{.messages = {{.attachments = {read_attachment_file(modality, typed_path(path))}}}};
        const int rows = ChatMedia(trial, model_.llm().media.get()).slots().front().rows;
        setup_.attachments.push_back(trial.messages.front().attachments.front());
        print_note(fmt::format("It goes with your next message, and takes {} tokens.", rows));
    }

    void read(const std::string& typed) {
        if (typed.empty()) return print_note("Give a file's path after the command.");
        const Llm& llm = model_.llm();
        const std::string path = typed_path(typed);
        const InputFile file(path);
        if (file.size() > max_read_bytes) fail("{} is larger than {}", path, format_size(max_read_bytes));
        const std::string text = decode_text(read_file(path), path);
        if (text.find('\0') != std::string::npos) fail("{} is not text", path);
        require_plausible_length(text, llm.tokenizer, llm.context);
        const auto tokens =
            std::ssize(llm.tokenizer.encode(text, {.add_special = false, .parse_special = false}));
        if (tokens >= llm.context)
            fail("{} takes {} tokens, but the context is {}", path, tokens, llm.context);
        files_ += fmt::format("[The file {}:]\n{}{}\n", repair_utf8(file.path().filename().string()), text,
                              text.ends_with('\n') ? "" : "\n");
        print_note(fmt::format("It goes with your next message, and takes {} tokens.", tokens));
    }

    void retry() {
        if (turns() == 0) return print_note("There is no message to answer again.");
        ++retries_;
        answer(setup_.conversation.messages[2 * turns() - 2], turns() - 1);
    }

    void forget(size_t first, size_t last) {
        print_note(fmt::format("Forgot {} of {} turns.", last - first, turns()));
        const auto start = setup_.conversation.messages.begin();
        setup_.conversation.messages.erase(start + 2 * first, start + 2 * last);
    }

    bool drop_files() {
        const bool had_any = !files_.empty() || !setup_.attachments.empty();
        files_.clear();
        setup_.attachments.clear();
        return had_any;
    }

    void undo() {
        if (drop_files()) return print_note("Dropped the files that were to go with the next message.");
        forget(turns() == 0 ? 0 : turns() - 1, turns());
    }

    void clear() {
        drop_files();
        setup_.saved_at.clear();
        forget(0, turns());
    }

    void set_system(const std::string& typed) {
        if (!responder().chats) return print_note("Without a chat template there is no system message.");
        const std::string text = without_quotes(typed);
        setup_.conversation.system = text.empty() ? std::nullopt : std::optional(text);
        if (!text.empty()) return print_note("The system message is set.");
        print_note(model_.llm().options.preamble.system
                       ? "The model's own system message applies; '/show system' shows it."
                       : "The system message is removed.");
    }

    void set(const std::string& words) {
        const auto [word, rest] = split_first_word(words);
        if (word.empty() || (word == "parameter" && rest.empty())) return print_lines(set_help);
        if (word == "system") return rest.empty() ? print_lines(set_help) : set_system(rest);
        if (word == "think" || word == "nothink") {
            if (!responder().chats || !model_.llm().chat().can_reason()) fail("this model does not reason");
            return set_parameter("think", {word == "nothink" ? "false" : rest.empty() ? "true" : rest});
        }
        if (word == "format") return set_parameter("format", {without_quotes(rest)});
        if (word == "noformat") {
            setup_.format = {};
            return set_parameter("format", {});
        }
        if (word == "history" || word == "nohistory") {
            setup_.keeps_history = word == "history";
            return print_note(setup_.keeps_history ? "What you type is kept for later chats."
                                                   : "What you type from now on is not kept.");
        }
        if (word == "wordwrap" || word == "nowordwrap") {
            setup_.style.wraps = word == "wordwrap";
            return print_note(setup_.style.wraps ? "Lines break between words."
                                                 : "The terminal breaks lines.");
        }
        if (word == "verbose" || word == "quiet") {
            setup_.style.shows_timings = word == "verbose";
            return print_note(setup_.style.shows_timings ? "Timings follow each reply."
                                                         : "Timings are hidden.");
        }
        if (word != "parameter" && (rest.empty() || !nearest_word(word, words_after("/set")).empty()))
            refuse_word("/set", word);
        const auto [name, values] = split_first_word(word == "parameter" ? rest : words);
        set_parameter(usual_parameter_name(name), split_values(values));
    }

    // With no values, it goes back to its default.
    void set_parameter(const std::string& name, const std::vector<std::string>& values) {
        ChatSetup changed{{.parameters = setup_.conversation.parameters}};
        Parameters& parameters = changed.conversation.parameters;
        if (!values.empty()) {
            parameters[name] = values;
        } else if (parameters.erase(name) == 0 && name != "format") {
            fail("{:.40} has not been set; give a value after it", name);
        }
        const Responder trial = responder_for(model_.llm(), changed);
        if (name == "format") GenerationJob(model_.llm()).set_format(trial.options.format);
        model_.change(model_.name(), context_in(parameters));
        setup_.conversation.parameters = std::move(parameters);
        if (name == "seed") retries_ = 0;
        print_note(values.empty() ? fmt::format("{} is back at its default.", name)
                                  : fmt::format("{} is now {}.", name, fmt::join(values, ", ")));
    }

    void show(const std::string& word) const {
        const Llm& llm = model_.llm();
        if (word.empty() || word == "info") return print_lines(describe_model(model_.name(), llm.checkpoint));
        if (word == "template") return print_lines(template_of(model_.name(), llm.checkpoint.settings));
        if (word == "license") return print_lines(licence_of(model_.name(), llm.checkpoint.settings));
        if (word == "parameters")
            return print_lines(
                describe_parameters(responder().options, llm.context, setup_.conversation.parameters));
        if (word != "system") refuse_word("/show", word);
        const std::optional<std::string>& own = setup_.conversation.system;
        const std::optional<std::string>& system = own ? own : llm.options.preamble.system;
        system ? print_lines(*system)
               : print_note("There is no system message, besides any in the template.");
    }

    void list() const {
        const std::vector<std::string> names = words_after("/load");
        const size_t chats = saved_chat_names().size();
        for (size_t index = 0; index < names.size(); ++index)
            print_lines(printable(names[index]) + (index < chats ? "  (a saved chat)" : ""));
    }

    void save(const std::string& typed) {
        const FileVersion asked = std::exchange(asked_about_, {});
        if (typed.empty() && setup_.saved_at.empty()) return print_note("Give a name after the command.");
        const std::string name = typed_path(typed);
        const std::filesystem::path path = typed.empty() ? setup_.saved_at : saved_chat_path(name);
        if (present(path) && !holds_saved_chat(path))
            fail("{} is there already, and is not a saved chat; choose another name", path.string());
        if (!typed.empty() && !present(name) && is_local_model(name))
            fail("{} is a model's name; choose another", name);
        if (present(path)) {
            const FileVersion found{path, stamp_of(path)};
            if (found != FileVersion{setup_.saved_at, setup_.conversation.stamp} && found != asked) {
                asked_about_ = found;
                return print_note(fmt::format("{} {}. Repeat the command to replace it.",
                                              path == setup_.saved_at ? "Something else has since written to"
                                                                      : "Another chat is saved in",
                                              path.string()));
            }
        }
        setup_.conversation.model = model_.name();
        setup_.conversation.stamp = write_saved_chat(setup_.conversation, path);
        setup_.saved_at = path;
        print_note(fmt::format("Saved in {}.", path.string()));
    }

    void load(const std::string& typed) {
        if (typed.empty()) return print_note("Give the name of a saved chat or a model; /list shows them.");
        const std::string name = typed_path(typed);
        const std::filesystem::path path = saved_chat_path(name);
        if (holds_saved_chat(path)) {
            SavedChat saved = read_saved_chat(path);
            if (is_local_model(saved.model)) {
                model_.change(saved.model, context_in(saved.parameters));
            } else {
                log_warning("its model, {}, is not here, so {} takes over", saved.model, model_.name());
                model_.change(model_.name(), context_in(saved.parameters));
            }
            setup_.conversation = std::move(saved);
            setup_.saved_at = path;
            retries_ = 0;
            drop_files();
            return recount();
        }
        if (!is_local_model(name)) {
            fail("there is no saved chat or model {}; {}", name,
                 suggestion(name, saved_chat_names(),
                            suggest_models(name, "/list shows them, and 'taruca pull' downloads a model")));
        }
        model_.change(name, context_in(setup_.conversation.parameters));
        print_note(fmt::format("The model is now {}.", model_.name()));
        if (!responder().chats) print_note("It continues your text, with no chat template.");
        clear();
    }

    // Shows where a saved chat left off.
    void recount() const {
        print_note(fmt::format("Loaded {} turn{} with {}.", turns(), turns() == 1 ? "" : "s", model_.name()));
        if (turns() == 0) return;
        const std::span<const ChatMessage> last = std::span(setup_.conversation.messages).last(2);
        print_lines(fmt::format("\n> {}\n{}", last[0].content, last[1].content));
    }

    ChatModel& model_;
    ChatSetup setup_;
    std::string files_;  // their text, for the next message
    uint64_t retries_ = 0;
    FileVersion asked_about_;  // whether to replace it; only the next input can answer
};

// A history that cannot be kept is no reason to end the chat.
template <class Work>
void use_history(Chat& chat, const Work& work) {
    try {
        if (chat.keeps_history()) work();
    } catch (const Error& error) {
        log_warning("keeping no history: {}", error.what());
        chat.stop_history();
    }
}

}  // namespace
}  // namespace terminal_chat

Responder responder_for(const Llm& llm, const ChatSetup& setup) {
    Responder responder{llm,
                        !setup.raw && has_chat_template(llm.checkpoint.settings),
                        {llm.defaults, llm.options.reasoning, setup.format},
                        setup.style};
    apply_parameters(setup.conversation.parameters, responder.options);
    return responder;
}

std::vector<ChatMessage> messages_for(const SavedChat& conversation, size_t turns, ChatMessage last) {
    std::vector<ChatMessage> messages;
    if (conversation.system) messages.push_back({Role::system, *conversation.system});
    std::copy_n(conversation.messages.begin(), 2 * turns, std::back_inserter(messages));
    messages.push_back(std::move(last));
    return messages;
}

void hold_chat(ChatModel& model, ChatSetup setup) {
    terminal_chat::Chat chat(model, std::move(setup));
    chat.greet();
    const Interrupts interrupts(Interrupts::Catch::every_ctrl_c);
    LineEditor editor({complete_input, has_open_quotes});
    use_history(chat, [&] {
        for (const std::string& message : read_history()) editor.remember(message);
        if (present(history_path())) return;
        print_note(
            fmt::format("What you type will be kept in {}. '/set nohistory' or --no-history stops that.",
                        printable(history_path().string())));
    });
    for (;;) {
        std::fputs("\n", stderr);
        Interrupts::take();  // one that came too late for the last reply must not stop the next
        const std::optional<std::string> input = editor.read();
        if (!input) break;
        const std::string_view text = trimmed(*input, " \t\n");
        if (input->starts_with('/') && has_word("/exit /quit /bye", text)) return;
        if (text.empty()) {
            print_note("Ctrl-D or /exit leaves.");
            continue;
        }
        editor.remember(*input);
        use_history(chat, [&] { add_to_history(*input); });
        chat.handle(*input);
    }
    std::fputs("\n", stderr);
}

}  // namespace taruca
