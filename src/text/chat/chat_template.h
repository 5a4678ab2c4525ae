#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "formats/settings.h"
#include "text/prompt.h"

namespace taruca {

namespace jinja {
class Template;
}

struct Message {
    std::string role;  // "system", "user", "assistant"...
    std::string content;
};

bool has_chat_template(const Settings& settings);

// Throws if `source` has no Jinja tag: some files hold only a template's name, such as "chatml".
void require_jinja(std::string_view source, std::string_view name);

// Turns a conversation into a prompt, as transformers' apply_chat_template does. The prompt holds the
// BOS token if the template writes it, so tokenize it without adding special tokens.
// Any number of threads may render at once; each needs 2 MiB of stack.
class ChatTemplate {
public:
    // These throw an Error if there is no template, or if its syntax is wrong.
    explicit ChatTemplate(const Settings& settings);
    ChatTemplate(std::string_view source, std::string bos_text, std::string eos_text);

    void set_bos_text(std::string text) { bos_text_ = std::move(text); }
    void set_eos_text(std::string text) { eos_text_ = std::move(text); }

    // If the template refuses or drops a system message, its text joins the next user message.
    Prompt render(std::span<const Message> messages, bool add_generation_prompt) const;

    // `variables` is the text of a JSON object: messages, tools, add_generation_prompt...
    Prompt render_json(std::string_view variables) const;

private:
    Prompt render_as_given(std::span<const Message> messages, bool add_generation_prompt) const;

    std::shared_ptr<const jinja::Template> default_;
    std::string tool_use_source_;  // parsed only when tools are given, so that a fault in it spares chats
    std::string bos_text_;
    std::string eos_text_;
};

}  // namespace taruca
