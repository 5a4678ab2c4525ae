#include "cli/terminal/chat.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/log.h"
#include "cli/attachments.h"
#include "cli/terminal/line_editor.h"
#include "cli/terminal/terminal.h"
#include "engine/chat_media.h"
#include "os/signals.h"
#include "os/system.h"

namespace taruca {
namespace {

constexpr std::string_view help = R"(/clear         Start a new conversation
/retry         Answer the last message again
/undo          Forget the last message and its reply
/trim          Forget the older half of the conversation, to make room
/system TEXT   Set the system message; without TEXT, remove it
/image FILE    Attach an image to the next message
/audio FILE    Attach a recording likewise
/exit          Leave; so does Ctrl-D

Ctrl-C stops a reply, or drops what you have typed. Up recalls a message, and Ctrl-R searches for one.
Alt-Enter, or \ before Enter, starts a new line. A paste is one message.
)";

// "/word", but not "/usr/bin" or "// a comment".
bool is_command(std::string_view word) {
    return word.size() > 1 && word.front() == '/' &&
           word.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == std::string_view::npos;
}

// A terminal puts a dragged file's path in quotes, or escapes its spaces.
std::string path_in(std::string text) {
    text.erase(text.find_last_not_of(" \n") + 1);
    if (present(text)) return text;
    if (text.size() > 1 && text.front() == text.back() && (text.front() == '\'' || text.front() == '"'))
        return text.substr(1, text.size() - 2);
    std::erase(text, '\\');
    return text.starts_with("~/") ? std::string(environment_variable("HOME")) + text.substr(1) : text;
}

class Chat {
public:
    Chat(const Responder& responder, Service& service, std::optional<std::string> system,
         std::vector<Attachment> attachments)
        : responder_(responder),
          service_(service),
          system_(std::move(system)),
          attachments_(std::move(attachments)) {}

    // False to leave.
    bool handle(const std::string& input) {
        const size_t word_end = std::min(input.find_first_of(" \n"), input.size());
        const std::string word = input.substr(0, word_end);
        const std::string rest =
            input.substr(std::min(input.find_first_not_of(" \n", word_end), input.size()));
        if (!is_command(word)) {
            answer({.content = input, .attachments = std::exchange(attachments_, {})}, turns_.size());
        } else if (word == "/image" || word == "/audio") {
            attach(word == "/image" ? Modality::image : Modality::audio, rest);
        } else if (word == "/system") {
            set_system(rest);
        } else if (rest.empty() && (word == "/exit" || word == "/quit" || word == "/bye")) {
            return false;
        } else if (!rest.empty() || !obey(word)) {
            print_note("That is not a command; see /help. To send it as a message, put a space before it.");
        }
        return true;
    }

private:
    struct Turn {
        ChatMessage message;
        ChatMessage reply;
    };

    bool obey(std::string_view word) {
        if (word == "/help" || word == "/?") {
            fmt::print(stderr, "{}", help);
        } else if (word == "/clear") {
            attachments_.clear();
            forget(0, turns_.size());
        } else if (word == "/trim") {
            forget(0, (turns_.size() + 1) / 2);
        } else if (word == "/undo") {
            forget(turns_.empty() ? 0 : turns_.size() - 1, turns_.size());
        } else if (word == "/retry") {
            retry();
        } else {
            return false;
        }
        return true;
    }

    // Answers `message` as if only the first `earlier` turns had come before it.
    void answer(const ChatMessage& message, size_t earlier) {
        std::vector<ChatMessage> messages;
        if (system_) messages.push_back({Role::system, *system_});
        for (const Turn& turn : std::span(turns_).first(earlier)) {
            messages.push_back(turn.message);
            messages.push_back(turn.reply);
        }
        messages.push_back(message);

        try {
            Choice reply = responder_.respond(service_, responder_.prepare(std::move(messages)));
            if (reply.outcome->finish == Finish::context_full) explain_full_context(true);
            if (reply.outcome->finish == Finish::cancelled && reply.message.content.empty()) return;
            Turn turn{message, std::move(reply.message)};  // `message` may be that of a turn about to go
            turns_.resize(earlier);
            turns_.push_back(std::move(turn));
        } catch (const Error& error) {
            if (error.kind == ErrorKind::internal)
                throw;  // the device or the output failed, not this one message
            log_line("error: ", error.what());
            if (error.kind == ErrorKind::too_long) explain_full_context(earlier > 0);
        }
    }

    void attach(Modality modality, const std::string& path) {
        if (path.empty()) return print_note("Give a file's path after the command.");
        if (!responder_.chats) return print_note("Without a chat template the model reads only text.");
        try {
            ChatRequest trial{.messages = {{.attachments = {read_attachment_file(modality, path_in(path))}}}};
            const int rows = ChatMedia(trial, responder_.llm.media.get()).slots().front().rows;
            attachments_.push_back(trial.messages.front().attachments.front());
            print_note(fmt::format("It goes with your next message, and takes {} tokens.", rows));
        } catch (const Error& error) {
            log_line("error: ", error.what());
        }
    }

    void explain_full_context(bool has_turns) const {
        if (has_turns && responder_.chats) {
            log_info(
                "The context is full. /trim forgets the older half of the conversation, and /clear all of "
                "it.");
        }
        log_info("Up recalls your message. A larger -c allows more, if the model and the memory do.");
    }

    void retry() {
        if (turns_.empty()) return print_note("There is no message to answer again.");
        ++responder_.seed;
        answer(turns_.back().message, turns_.size() - 1);
    }

    void forget(size_t first, size_t last) {
        print_note(fmt::format("Forgot {} of {} turns.", last - first, turns_.size()));
        turns_.erase(turns_.begin() + first, turns_.begin() + last);
    }

    void set_system(const std::string& text) {
        if (!responder_.chats) return print_note("Without a chat template there is no system message.");
        system_ = text.empty() ? std::nullopt : std::optional(text);
        print_note(system_ ? "The system message is set." : "The system message is removed.");
    }

    Responder responder_;
    Service& service_;
    std::optional<std::string> system_;
    std::vector<Attachment> attachments_;  // for the next message
    std::vector<Turn> turns_;
};

}  // namespace

void hold_chat(const Responder& responder, Service& service, std::optional<std::string> system,
               std::vector<Attachment> attachments) {
    print_note(responder.chats
                   ? "Type a message. /help lists the commands, and Ctrl-D leaves."
                   : "Type a text for the model to continue. Ctrl-C stops it, and Ctrl-D leaves.");
    Chat conversation(responder, service, std::move(system), std::move(attachments));
    const Interrupts interrupts(Interrupts::Catch::every_ctrl_c);
    LineEditor editor({[](std::string_view) { return LineEditor::Completion{"\t"}; },
                       [](std::string_view) { return false; }});
    for (;;) {
        std::fputs("\n", stderr);
        Interrupts::take();  // one that came too late for the last reply must not stop the next
        const std::optional<std::string> input = editor.read();
        if (!input) break;
        if (!input->empty()) editor.remember(*input);
        if (input->find_first_not_of(" \t\n") == std::string::npos) {
            print_note("Ctrl-D or /exit leaves.");
        } else if (!conversation.handle(*input)) {
            return;
        }
    }
    std::fputs("\n", stderr);
}

}  // namespace taruca
