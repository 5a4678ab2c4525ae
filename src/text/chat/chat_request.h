#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/modality.h"

// A conversation and what is wanted of its next reply, in no API's own terms. All text is UTF-8, and
// JSON is held as its text.
namespace taruca {

enum class Role { system, developer, user, assistant, tool };

struct ToolCall {
    std::string id;  // of any shape, or empty
    std::string name;
    std::string arguments;   // meant to be a JSON object, but anything is accepted
    bool free_text = false;  // `arguments` is the plain input of a free-text tool
};

// An image, a sound or a video in a message.
struct Attachment {
    Modality modality;
    std::shared_ptr<const std::string> bytes;  // of its file
    std::string name;                          // for errors
    size_t offset = 0;                         // of its place in the message's content
};

// The room that an attachment takes in a prompt, which only a model's projector knows.
struct MediaSlot {
    int rows;
    std::string before;  // template text
    std::string after;
    std::string filler;                               // a token to stand for each row, or empty
    std::vector<std::pair<int, std::string>> breaks;  // more template text, each before a row but the first
    bool drops_space = false;                         // that the template puts before the message
};

// A slot's rows from one break to the next.
struct MediaPlace {
    size_t slot;
    int start;      // among the prompt's tokens
    int first_row;  // among the slot's
    int rows;
};

// Neighbouring assistant messages make one turn, so a reply that an API splits into items needs no joining.
struct ChatMessage {
    Role role = Role::user;
    std::string content;
    std::string reasoning;        // an assistant's, or an example of it in a system message
    std::vector<ToolCall> calls;  // an assistant's
    std::string call_id;          // a tool's: the call that it answers; if unknown, the first one unanswered
    std::string name;             // optional: a participant's, or the tool's
    std::vector<Attachment> attachments;  // in order; an assistant has none
    size_t reasoning_offset = 0;          // of a system message's in its content, if it has no attachments
};

struct Tool {
    std::string name;
    std::string description;  // may be empty
    std::string parameters;   // a JSON Schema; if empty, the tool takes none
    bool strict = false;      // a keyword that cannot be enforced is an error, not a warning
    bool free_text = false;   // a "custom" tool: it takes one plain text, and has no parameters
    std::string syntax;       // a Lark grammar for a free-text tool's input, or empty
    bool syntax_is_regex = false;

    // Apart, so that the tools can change in mid-conversation while the start of the prompt stays cached.
    bool listed = true;  // where the template puts tools; if not, a message has to declare it
    bool callable = true;
};

enum class ToolChoice { automatic, none, required, named };

// Binds the answer alone. Reasoning and tool calls stay possible.
struct ResponseFormat {
    enum class Kind { text, json_object, json_schema, gbnf, regex };

    Kind kind = Kind::text;
    std::string definition;  // the schema, grammar or pattern
    bool strict = false;     // as for a tool
};

enum class Effort { none, minimal, low, medium, high, xhigh, max };  // none turns reasoning off

std::optional<Effort> effort_named(std::string_view name);
std::string_view name_of(Effort effort);

struct ReasoningOptions {
    std::optional<bool> enabled;  // by default, as the template likes
    std::optional<Effort> effort;
    std::optional<int> budget;  // in tokens; 0 turns reasoning off
    bool separate = true;       // false leaves it in the content, between the model's own markers
    bool yields = false;        // `enabled` and `effort` count only if no template variable turns it off
};

struct ChatRequest {
    std::vector<ChatMessage> messages;  // a last one from the assistant, without calls, is continued
    std::vector<Tool> tools;
    ToolChoice tool_choice = ToolChoice::automatic;
    std::string chosen_tool;  // for ToolChoice::named
    bool parallel_calls = true;
    ResponseFormat format;
    ReasoningOptions reasoning;
    std::string template_variables;  // chat_template_kwargs: a JSON object, or empty
    bool add_generation_prompt = true;
};

// Throws for a fault in a request. The field is "messages", "tools[N].name", "tools[N].parameters",
// "tool_choice", "response_format", "reasoning" or "chat_template_kwargs", and the message does not repeat
// it.
[[noreturn]] inline void blame(std::string field, const std::string& message) {
    throw Error(message, ErrorKind::input, std::move(field));
}

}  // namespace taruca
