#pragma once

#include "text/chat/reply_parser.h"
#include "text/chat/variables.h"

namespace taruca::chat {

// A prompt, and the point in the assistant's turn at which it ends.
struct Opening {
    Prompt prompt;
    Stage stage = Stage::before_reasoning;
    bool continued = false;
    std::string answer;  // the start of it, if the client wrote one
};

// Whether the last of these turns is the start of the reply.
bool is_continued(std::span<const Turn> turns);

// `turns` are gathered, but not yet fitted.
Opening open_reply(const Dialect& dialect, std::vector<Turn> turns, const RenderOptions& options);

}  // namespace taruca::chat
