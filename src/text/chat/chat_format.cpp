#include "text/chat/chat_format.h"

#include "text/chat/chat_template.h"

namespace taruca {
namespace {

class PlainParser : public ReplyParser {
public:
    std::vector<ReplyDelta> push(std::string_view text) override {
        if (text.empty()) return {};
        return {{ReplyDelta::Kind::content, std::string(text)}};
    }
    std::vector<ReplyDelta> finish() override { return {}; }
};

}  // namespace

struct ChatFormat::Parts {
    ChatTemplate chat_template;
    const Tokenizer& tokenizer;
};

ChatFormat::ChatFormat(const Settings& settings, const Tokenizer& tokenizer, std::string_view)
    : parts_(std::make_shared<Parts>(Parts{ChatTemplate(settings), tokenizer})) {}
ChatFormat::~ChatFormat() = default;
ChatFormat::ChatFormat(ChatFormat&&) noexcept = default;
ChatFormat& ChatFormat::operator=(ChatFormat&&) noexcept = default;

Prompt ChatFormat::render(const ChatRequest& request) const {
    if (!request.tools.empty()) throw ChatRequestError("tools", "tools are not supported");
    if (request.format.kind != ResponseFormat::Kind::text)
        throw ChatRequestError("response_format", "formats are not supported");
    constexpr const char* roles[] = {"system", "system", "user", "assistant", "tool"};
    std::vector<Message> messages;
    for (const ChatMessage& message : request.messages)
        messages.push_back({roles[static_cast<int>(message.role)], message.content});
    try {
        return parts_->chat_template.render(messages, request.add_generation_prompt);
    } catch (const Error& error) {
        throw ChatRequestError("messages", error.what());
    }
}

PreparedChat ChatFormat::prepare(const ChatRequest& request) const {
    return {.prompt = parts_->tokenizer.encode(render(request)),
            .make_constraint = [] { return nullptr; },
            .make_parser = [] { return std::make_unique<PlainParser>(); }};
}

std::string_view ChatFormat::tool_syntax() const {
    return "none";
}

bool ChatFormat::can_reason() const {
    return false;
}

}  // namespace taruca
