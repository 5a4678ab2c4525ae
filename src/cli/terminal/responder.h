#pragma once

#include <vector>

#include "cli/parameters.h"
#include "llm/reply_stream.h"

namespace taruca {

struct ReplyStyle {
    bool interruptible = true;  // by Ctrl-C
    bool wraps = true;          // at words, on a terminal
    bool shows_timings = true;
};

// Answers a conversation as the tokens come: the answer on standard output, and reasoning on standard error.
struct Responder {
    const Llm& llm;
    bool chats;  // or else the model continues the last message
    ReplyOptions options;
    ReplyStyle style;

    GenerationJob prepare(std::vector<ChatMessage> messages) const;

    // Ends with a line of timings on standard error.
    Choice respond(Service& service, GenerationJob job) const;
};

}  // namespace taruca
