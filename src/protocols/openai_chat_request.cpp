#include "protocols/conversation.h"

namespace taruca {
namespace {

ToolCall read_call(const Field& call) {
    const std::string id = call.object()["id"].text("");
    if (const Field custom = call["custom"])
        return {id, custom["name"].text(), custom["input"].text(""), true};
    const Field function = call["function"].object();
    return {id, function["name"].text(), read_arguments(function["arguments"])};
}

ChatMessage read_message(const Field& field, DocumentReader& documents) {
    ChatMessage message{.role = read_role(field.object()["role"]),
                        .call_id = field["tool_call_id"].text(""),
                        .name = field["name"].text("")};
    const Field content = field["content"];
    if (!content && message.role != Role::assistant && message.role != Role::tool)
        content.wrong("a string or an array of parts");
    add_content(message, content, documents);
    if (message.role != Role::assistant) return message;
    const std::string reasoning = field.first_of({"reasoning_content", "reasoning"}).text("");
    if (!reasoning.empty()) message.reasoning = reasoning;
    for (const Field& call : field["tool_calls"].items()) message.calls.push_back(read_call(call));
    if (const Field call = field["function_call"]) {
        message.calls.push_back({"", call["name"].text(), read_arguments(call["arguments"])});
    }
    return message;
}

}  // namespace

Conversation read_openai_conversation(const Field& body, const ReasoningOptions& reasoning) {
    Conversation conversation{.request = {.reasoning = reasoning}};
    ChatRequest& request = conversation.request;
    const Field messages = body["messages"];
    if (!messages.is_list() || messages.size() == 0) messages.wrong("an array of one message or more");
    for (const Field& message : messages.items())
        request.messages.push_back(read_message(message, conversation.documents));

    if (body["functions"].size() > 0) body["functions"].refuse("OpenAI has replaced it; send 'tools'");
    for (const Field& tool : body["tools"].items()) {
        const std::string type = tool.object()["type"].text("function");
        if (type != "function" && type != "custom") tool["type"].wrong("function or custom");
        if (type == "function") add_function(conversation, tool["function"], "parameters");
        if (type == "custom") add_free_text_tool(conversation, tool["custom"]);
    }
    read_tool_choice(conversation, body["tool_choice"]);

    // OpenRouter's clients send the Responses API's object here.
    const bool nested = body["reasoning"].is_object() && !body["reasoning_effort"];
    read_chat_options(conversation, body, body["response_format"],
                      nested ? body["reasoning"]["effort"] : body["reasoning_effort"]);
    if (nested && body["reasoning"]["enabled"])
        request.reasoning.enabled = body["reasoning"]["enabled"].flag();
    return conversation;
}

}  // namespace taruca
