#include "text/chat/chat_template.h"

#include <charconv>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/tokenizer_rules.h"
#include "text/jinja/json_reader.h"
#include "text/jinja/template.h"

namespace taruca {
namespace {

using jinja::Dict;
using jinja::Heap;
using jinja::Text;
using jinja::Value;

// Templates build control tokens from roles, as in '<|' + message.role + '|>'. Only these may do that.
constexpr std::string_view known_roles[] = {"system", "developer", "user",    "assistant",
                                            "tool",   "function",  "ipython", "observation"};

std::string_view default_source(const Settings& settings) {
    return settings.text("tokenizer.chat_template", settings.text("tokenizer.chat_template.default", ""));
}

std::string token_text(const Settings& settings, std::string_view id_key) {
    const std::optional<int64_t> id = stated_token_id(settings, id_key);
    if (!id) return "";
    const Settings::Texts& tokens = settings.texts("tokenizer.ggml.tokens");
    if (*id < 0 || *id >= std::ssize(tokens))
        fail("{} is {}, but there are {} tokens", id_key, *id, tokens.size());
    return tokens[*id];
}

// The variables that transformers passes when the caller does not.
Dict default_variables(Heap& heap, std::string_view bos_text, std::string_view eos_text) {
    Dict variables;
    variables.set(heap.text("bos_token"), heap.text(bos_text));
    variables.set(heap.text("eos_token"), heap.text(eos_text));
    variables.set(heap.text("tools"), jinja::None());
    variables.set(heap.text("documents"), jinja::None());
    variables.set(heap.text("add_generation_prompt"), false);
    return variables;
}

// Prepares messages as transformers does: it drops null fields, and gives reasoning both its usual names.
class MessageBuilder {
public:
    explicit MessageBuilder(Heap& heap) : heap_(heap), messages_(heap) {}

    void add(const Message& message) {
        Dict fields;
        fields.set(role_, heap_.text(message.role, Origin::message));
        fields.set(content_, heap_.text(message.content, Origin::message));
        add(fields);
    }

    void add(const Dict& fields) {
        Dict& message = *heap_.dict();
        const Value* reasoning = nullptr;
        for (const Text& name : {reasoning_content_, thinking_, reasoning_}) {
            const Value* field = fields.find(name);
            if (reasoning == nullptr && field != nullptr && !field->is<jinja::None>()) reasoning = field;
        }
        if (reasoning != nullptr) heap_.set(message, thinking_, *reasoning);
        for (const auto& [key, value] : fields.entries()) {
            if (!value.is<jinja::None>()) heap_.set(message, key, value);
        }
        if (reasoning != nullptr) heap_.set(message, reasoning_content_, *reasoning);

        if (const Value* role = message.find(role_); role != nullptr && role->is<Text>()) {
            const std::string_view name = role->as<Text>()->view();
            if (std::ranges::count(known_roles, name) > 0) message.set(role_, heap_.text(name));
        }
        messages_.append(&message);
    }

    jinja::List list() const { return messages_.list(); }

private:
    Heap& heap_;
    jinja::ListBuilder messages_;
    Text role_ = heap_.text("role");
    Text content_ = heap_.text("content");
    Text reasoning_content_ = heap_.text("reasoning_content");
    Text thinking_ = heap_.text("thinking");
    Text reasoning_ = heap_.text("reasoning");
};

jinja::List prepare_messages(Heap& heap, const Value& messages) {
    if (!messages.is<jinja::List>()) messages.reject("'messages'", "a list");
    MessageBuilder builder(heap);
    for (const Value& message : *messages.as<jinja::List>()) {
        if (message.as_dict() == nullptr)
            message.reject(fmt::format("messages[{}]", builder.list().size), "an object");
        builder.add(*message.as_dict());
    }
    return builder.list();
}

// Turns the system messages from index `first` on into user messages, joined to their user neighbours.
std::vector<Message> fold_system_messages(std::span<const Message> messages, size_t first) {
    std::vector<Message> result;
    bool previous_folded = false;
    for (size_t index = 0; index < messages.size(); ++index) {
        const Message& message = messages[index];
        const bool folded = index >= first && message.role == "system";
        const bool follows_user = !result.empty() && result.back().role == "user";
        if (follows_user && (folded || (previous_folded && message.role == "user"))) {
            std::string& content = result.back().content;
            if (!content.empty() && !message.content.empty()) content += "\n\n";
            content += message.content;
        } else {
            result.push_back({folded ? "user" : message.role, message.content});
        }
        previous_folded = folded;
    }
    return result;
}

// A template may trim or edit a system message, so numbered markers stand in for them in a trial rendering.
constexpr std::string_view marker = "taruca-system-message-";

size_t count_distinct_markers(std::string_view text, size_t limit) {
    std::vector<bool> seen(limit);
    for (size_t offset = text.find(marker); offset != std::string_view::npos; offset = text.find(marker)) {
        text.remove_prefix(offset + marker.size());
        size_t number = limit;
        std::from_chars(text.begin(), text.end(), number);
        if (number < limit) seen[number] = true;
    }
    return std::ranges::count(seen, true);
}

}  // namespace

bool has_chat_template(const Settings& settings) {
    return !default_source(settings).empty();
}

void require_jinja(std::string_view source, std::string_view name) {
    if (source.find("{{") != std::string_view::npos || source.find("{%") != std::string_view::npos) return;
    fail(
        "{} is '{:.80}', which is not Jinja and would drop every message; give 'taruca run' a Jinja file "
        "with --chat-template, or use --raw",
        name, repair_utf8(source));
}

ChatTemplate::ChatTemplate(const Settings& settings)
    : ChatTemplate(default_source(settings), token_text(settings, "tokenizer.ggml.bos_token_id"),
                   token_text(settings, "tokenizer.ggml.eos_token_id")) {
    if (!has_chat_template(settings)) {
        fail(
            "the model has no chat template (tokenizer.chat_template); use an instruction model, or a raw "
            "prompt");
    }
    require_jinja(default_source(settings), "the model's chat template");
    tool_use_source_ = settings.text("tokenizer.chat_template.tool_use", "");
}

ChatTemplate::ChatTemplate(std::string_view source, std::string bos_text, std::string eos_text)
    : default_(std::make_shared<jinja::Template>(source)),
      bos_text_(std::move(bos_text)),
      eos_text_(std::move(eos_text)) {}

Prompt ChatTemplate::render(std::span<const Message> messages, bool add_generation_prompt) const {
    std::vector<Message> trial;
    size_t count = 0;
    for (const Message& message : messages) {
        const bool is_system = message.role == "system";
        trial.push_back({message.role, is_system ? fmt::format("{}{}.", marker, count++) : "text"});
    }
    if (count == 0) return render_as_given(messages, add_generation_prompt);

    // Fold none of them, then all but a leading one, then all.
    for (const size_t first : {messages.size(), size_t{1}, size_t{0}}) {
        std::string text;
        try {
            text = prompt_text(render_as_given(fold_system_messages(trial, first), add_generation_prompt));
        } catch (const Error&) {
            continue;  // a refusal that folding does not cure is thrown again below
        }
        if (count_distinct_markers(text, count) == count) {
            return render_as_given(fold_system_messages(messages, first), add_generation_prompt);
        }
    }
    return render_as_given(messages, add_generation_prompt);
}

Prompt ChatTemplate::render_as_given(std::span<const Message> messages, bool add_generation_prompt) const {
    Heap heap;
    MessageBuilder builder(heap);
    for (const Message& message : messages) builder.add(message);
    Dict variables = default_variables(heap, bos_text_, eos_text_);
    variables.set(heap.text("messages"), builder.list());
    variables.set(heap.text("add_generation_prompt"), add_generation_prompt);
    return default_->render(heap, variables);
}

Prompt ChatTemplate::render_json(std::string_view variables) const {
    Heap heap;
    const Value given = jinja::read_json(heap, variables, "the template's input");
    if (given.as_dict() == nullptr)
        given.reject("the template's input", R"(a JSON object such as {"messages": [...]})");

    Dict all = default_variables(heap, bos_text_, eos_text_);
    for (auto [key, value] : given.as_dict()->entries()) {
        const std::string_view name = key.as<Text>()->view();
        if (name == "messages") value = prepare_messages(heap, value);
        if ((name == "bos_token" || name == "eos_token") && value.is<Text>())
            value = heap.text(value.as<Text>()->view());
        heap.set(all, key, value);
    }
    const bool has_tools = !all.find(heap.text("tools"))->is<jinja::None>();
    if (!has_tools || tool_use_source_.empty()) return default_->render(heap, all);
    require_jinja(tool_use_source_, "the model's tool_use template");
    return jinja::Template(tool_use_source_).render(heap, all);
}

}  // namespace taruca
