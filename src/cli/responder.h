#pragma once

#include <optional>
#include <span>
#include <string>

#include "engine/engine.h"
#include "text/chat/chat_template.h"

namespace taruca {

struct Reply {
    std::string text;
    Outcome outcome;
};

// Answers a conversation on standard output, as the tokens come.
struct Responder {
    Engine& engine;
    const Tokenizer& tokenizer;
    std::optional<ChatTemplate> chat_template;  // with none, the model continues the last message
    Request request;                            // all but the prompt
    bool interruptible = false;                 // keep a prompt's steps short, so that Ctrl-C is felt

    // Ends with a line of timings on standard error. Throws PromptTooLong and other Errors.
    Reply respond(std::span<const Message> messages) const;
};

}  // namespace taruca
