#pragma once

#include <string>
#include <vector>

#include "protocols/documents.h"
#include "protocols/field.h"
#include "text/chat/chat_request.h"

// Reads each chat API's request into one form.
namespace taruca {

class Llm;

// Where a tool stood in the request.
struct ToolSource {
    std::string path;
    std::string parameters_path;
    std::string group;       // the Responses API's namespace, or empty
    std::string name;        // within that group
    bool is_search = false;  // that API's tool_search, whose calls are items of their own kind
};

struct Conversation {
    ChatRequest request;
    std::vector<ToolSource> tool_sources;  // one for each of the request's tools

    // This API's names for the parts that ChatFormat can blame.
    std::string messages_path = "messages";
    std::string format_path;
    std::string reasoning_path;

    DocumentReader documents;

    // An agent sends an image again with every turn, so a refusal would end its conversation. Returns
    // warnings for the log.
    std::vector<std::string> leave_out_unread_media(const Llm& model);
    [[noreturn]] void refuse(const Error& error) const;
};

// `reasoning` holds the server's defaults.
Conversation read_openai_conversation(const Field& body, const ReasoningOptions& reasoning);
Conversation read_responses_conversation(const Field& body, const ReasoningOptions& reasoning);
Conversation read_anthropic_conversation(const Field& body, const ReasoningOptions& reasoning);

// The rest is what those have in common.

Role read_role(const Field& role);

// Appends a string, an array of parts, or nothing. A part that cannot be used is refused, except in a tool's
// result: a client could not take that back, so the model is told that it is there.
void add_content(ChatMessage& message, const Field& content, DocumentReader& documents);
void add_part(ChatMessage& message, const Field& part, DocumentReader& documents);

// The same, where there can be only text.
std::string read_text(const Field& content);

void append_part(std::string& text, std::string_view part);
void add_text(ChatMessage& message, std::string_view text);

// An item or a block that has no place in a template, such as the record of a hosted tool, as text for the
// model. Empty if it holds nothing that a model could read.
std::string record_text(const Field& record);

// JSON text, whether it is given as text or as a value.
std::string read_arguments(const Field& arguments);

void add_function(Conversation& conversation, const Field& function, std::string_view schema_key);
void add_free_text_tool(Conversation& conversation, const Field& tool);

// OpenAI's, in the shapes of both its APIs.
void read_tool_choice(Conversation& conversation, const Field& choice);

struct FormatField {
    ResponseFormat format;
    std::string path;
};

// `format` is the API's own field. llama-server's `grammar` and `json_schema` in `body` serve everywhere.
FormatField read_format(const Field& body, const Field& format);

// `effort` is the API's own field. The rest are llama-server's, which serve in every API.
void read_chat_options(Conversation& conversation, const Field& body, const Field& format,
                       const Field& effort);

}  // namespace taruca
