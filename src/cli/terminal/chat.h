#pragma once

#include <filesystem>
#include <vector>

#include "cli/terminal/chat_files.h"
#include "cli/terminal/chat_model.h"
#include "cli/terminal/responder.h"

namespace taruca {

// How a chat starts.
struct ChatSetup {
    SavedChat conversation;
    std::filesystem::path saved_at;       // if it comes from a file
    std::vector<Attachment> attachments;  // for the first message
    ResponseFormat format;
    ReplyStyle style;
    bool raw = false;
    bool keeps_history = true;
};

Responder responder_for(const Llm& llm, const ChatSetup& setup);

// The system message, the first `turns` turns, and `last`.
std::vector<ChatMessage> messages_for(const SavedChat& conversation, size_t turns, ChatMessage last);

// Talks with the user at the terminal, until they leave.
void hold_chat(ChatModel& model, ChatSetup setup);

}  // namespace taruca
