#include "protocols/conversation.h"

#include <nlohmann/json.hpp>

#include <set>
#include <utility>

#include "base/strings.h"
#include "llm/llm.h"
#include "protocols/attachments.h"

namespace taruca {
namespace {

constexpr size_t max_allowed_tools = 1024;

Field unwrapped(const Field& field, std::string_view wrapper) {
    return field[wrapper] ? field[wrapper] : field;
}

// Chat completions wrap a tool's details in an object named for its type, and the Responses API does not.
std::string chosen_name(const Conversation& conversation, const Field& choice) {
    const Field name = unwrapped(choice, choice["type"].text("function"))["name"];
    const std::string group = choice["namespace"].text("");
    for (size_t index = 0; !group.empty() && index < conversation.tool_sources.size(); ++index) {
        const ToolSource& source = conversation.tool_sources[index];
        if (source.group == group && source.name == name.text())
            return conversation.request.tools[index].name;
    }
    return name.text();
}

void keep_allowed_tools(Conversation& conversation, const Field& allowed) {
    if (allowed["tools"].size() > max_allowed_tools) {
        allowed["tools"].refuse(fmt::format("it may name at most {} tools", max_allowed_tools));
    }
    std::set<std::string> names;
    for (const Field& tool : allowed["tools"].list().items()) {
        const std::string type = tool["type"].text("function");
        if (type == "function" || type == "custom") names.insert(chosen_name(conversation, tool));
    }
    for (Tool& tool : conversation.request.tools) tool.callable = tool.callable && names.contains(tool.name);
    if (allowed["mode"].text("auto") == "required") conversation.request.tool_choice = ToolChoice::required;
}

FormatField read_schema(const Field& schema, bool strict) {
    if (!schema.is_object() && !schema.is_flag()) schema.wrong("a JSON Schema");
    return {{ResponseFormat::Kind::json_schema, schema.dump(), strict}, schema.path()};
}

FormatField read_own_format(const Field& format) {
    if (!format) return {};
    const Field details = unwrapped(format, "json_schema");
    const std::string type = format["type"].text(details["schema"] ? "json_schema" : "text");
    if (type == "text") return {};
    if (type != "json_object" && type != "json_schema")
        format["type"].wrong("text, json_object or json_schema");
    if (type == "json_object" && !details["schema"])
        return {{ResponseFormat::Kind::json_object}, format.path()};
    return read_schema(details["schema"], details["strict"].flag());
}

void read_effort(ReasoningOptions& reasoning, const Field& effort) {
    if (!effort) return;
    reasoning.effort = effort_named(effort.text());
    if (reasoning.effort || effort.text() == "auto" || effort.text() == "default") return;
    effort.wrong("none, minimal, low, medium, high, xhigh or max");
}

// Without what only a vendor can read, and the ids that change from request to request.
void strip_record(OrderedJson& value) {
    constexpr std::string_view idle = "id call_id tool_use_id cache_control signature";
    if (!value.is_structured()) return;
    OrderedJson kept = value.is_object() ? OrderedJson::object() : OrderedJson::array();
    for (const auto& member : value.items()) {
        const std::string& key = member.key();
        if (has_word(idle, key) || key.starts_with("encrypted_") || key.starts_with("internal_")) continue;
        strip_record(member.value());
        if (value.is_array()) kept.push_back(std::move(member.value()));
        if (value.is_object())
            kept.get_ref<OrderedJson::object_t&>().emplace_back(key, std::move(member.value()));
    }
    value = std::move(kept);
}

void add_reasoning(ChatMessage& message, const std::string& text) {
    if (message.role == Role::user || message.role == Role::tool) return add_text(message, text);
    if (message.reasoning.empty()) message.reasoning_offset = message.content.size();
    append_part(message.reasoning, text);
}

void add_attachment(ChatMessage& message, const Field& part, DocumentReader& documents) {
    if (message.role == Role::assistant) part["type"].wrong("text, since nothing else can stand here");
    if (const std::optional<std::string> text = read_document(part, documents))
        return add_text(message, *text);
    std::optional<Attachment> attachment = read_attachment(part);
    if (!attachment) part["type"].wrong("text, an image, audio, a video or a file");
    attachment->offset = message.content.size();
    message.attachments.push_back(std::move(*attachment));
}

}  // namespace

std::vector<std::string> Conversation::leave_out_unread_media(const Llm& model) {
    bool has_lost = false;
    for (ChatMessage& message : request.messages) {
        const size_t before = message.attachments.size();
        leave_out_unread(message, model);
        has_lost |= message.attachments.size() < before;
    }
    if (!has_lost) return {};
    return {
        fmt::format("{} has no projector for the images or audio in a chat, and is told that they are left "
                    "out; see --mmproj",
                    model.id())};
}

void Conversation::refuse(const Error& error) const {
    const std::string& field = error.field;
    if (field.empty()) throw Error(error);
    std::string path = field == "messages"          ? messages_path
                       : field == "response_format" ? format_path
                       : field == "reasoning"       ? reasoning_path
                                                    : field;
    for (size_t index = 0; index < tool_sources.size(); ++index) {
        if (field == fmt::format("tools[{}].name", index)) path = tool_sources[index].path + ".name";
        if (field == fmt::format("tools[{}].parameters", index)) path = tool_sources[index].parameters_path;
    }
    refuse_field(path.empty() ? field : path, error);
}

Role read_role(const Field& role) {
    const std::string& name = role.text();
    if (name == "system") return Role::system;
    if (name == "developer") return Role::developer;
    if (name == "user") return Role::user;
    if (name == "assistant") return Role::assistant;
    if (name == "tool" || name == "function") return Role::tool;
    role.wrong("system, developer, user, assistant or tool");
}

void add_content(ChatMessage& message, const Field& content, DocumentReader& documents) {
    if (!content) return;
    if (content.is_text() || content.is_object()) return add_part(message, content, documents);
    if (!content.is_list()) content.wrong("a string or an array of parts");
    for (const Field& part : content.items()) add_part(message, part, documents);
}

void add_part(ChatMessage& message, const Field& part, DocumentReader& documents) {
    if (part.is_text()) return add_text(message, part.text());
    const std::string type = part.object()["type"].text("text");
    if (type == "text" || type.ends_with("_text")) return add_text(message, part["text"].text());
    if (type == "thinking" || type == "reasoning")
        return add_reasoning(message, read_text(part.first_of({"thinking", "text"})));
    if (type == "redacted_thinking") return;
    if (type == "refusal") return add_text(message, part["refusal"].text());
    if (type == "tool_reference") return add_text(message, part["tool_name"].text());
    if (type == "search_result") {
        add_text(message, part["title"].text(""));
        return add_content(message, part["content"].list(), documents);
    }
    if (type == "document") {
        const Field source = part["source"];
        if (source["type"].text() == "text") return add_text(message, source["data"].text());
        if (source["type"].text() == "content") return add_content(message, source["content"], documents);
    }
    try {
        add_attachment(message, part, documents);
    } catch (const Error&) {
        if (message.role != Role::tool) throw;
        add_text(message, fmt::format("[Content of type {} is left out: you cannot read it.]", quote(type)));
    }
}

std::string read_text(const Field& content) {
    ChatMessage message{.role = Role::assistant};  // whose files are refused
    DocumentReader documents;
    add_content(message, content, documents);
    append_part(message.reasoning, message.content);
    return std::move(message.reasoning);
}

void append_part(std::string& text, std::string_view part) {
    if (!text.empty() && !part.empty()) text += '\n';
    text += part;
}

// As in models' own templates, nothing comes between an attachment and the text around it.
void add_text(ChatMessage& message, std::string_view text) {
    const size_t end = message.content.size();
    const bool follows_example =
        message.role != Role::assistant && !message.reasoning.empty() && message.reasoning_offset == end;
    if (follows_example || (!message.attachments.empty() && message.attachments.back().offset == end)) {
        message.content += text;
    } else {
        append_part(message.content, text);
    }
}

std::string record_text(const Field& record) {
    OrderedJson rest = record.json();
    if (record["type"].text("") == "image_generation_call") rest.erase("result");  // megabytes of base64
    strip_record(rest);
    const size_t frame = rest.count("type") + rest.count("status");
    return rest.size() > frame ? "[Record: " + json_text(rest) + "]" : "";
}

std::string read_arguments(const Field& arguments) {
    return arguments.is_text() ? arguments.text() : arguments ? arguments.dump() : "{}";
}

void add_function(Conversation& conversation, const Field& function, std::string_view schema_key) {
    const Field schema = function.object()[schema_key];
    conversation.request.tools.push_back({.name = function["name"].text(),
                                          .description = function["description"].text(""),
                                          .parameters = schema ? schema.object().dump() : "",
                                          .strict = function["strict"].flag()});
    conversation.tool_sources.push_back({function.path(), schema.path(), "", function["name"].text()});
}

void add_free_text_tool(Conversation& conversation, const Field& tool) {
    const Field format = tool.object()["format"];
    const Field grammar = unwrapped(format, "grammar");
    const std::string syntax = grammar["syntax"].text("lark");
    if (syntax != "lark" && syntax != "regex") grammar["syntax"].wrong("lark or regex");
    if (format["type"].text("") == "grammar" && grammar["definition"].text().empty())
        grammar["definition"].wrong("a grammar");
    conversation.request.tools.push_back({.name = tool["name"].text(),
                                          .description = tool["description"].text(""),
                                          .free_text = true,
                                          .syntax = grammar["definition"].text(""),
                                          .syntax_is_regex = syntax == "regex"});
    conversation.tool_sources.push_back({tool.path(), format.path(), "", tool["name"].text()});
}

void read_tool_choice(Conversation& conversation, const Field& choice) {
    ChatRequest& request = conversation.request;
    if (choice.is_object()) {
        const std::string type = choice["type"].text("function");
        if (type == "allowed_tools") return keep_allowed_tools(conversation, unwrapped(choice, type));
        if (type != "function" && type != "custom") choice["type"].wrong("function, custom or allowed_tools");
        request.tool_choice = ToolChoice::named;
        request.chosen_tool = chosen_name(conversation, choice);
        return;
    }
    const std::string mode = choice.text("auto");
    if (mode == "none") {
        request.tool_choice = ToolChoice::none;
    } else if (mode == "required" || mode == "any") {
        request.tool_choice = ToolChoice::required;
    } else if (mode != "auto") {
        choice.wrong("auto, none, required or an object that names a tool");
    }
}

FormatField read_format(const Field& body, const Field& format) {
    FormatField result = read_own_format(format);
    const auto choose = [&](FormatField other) {
        if (!result.path.empty())
            refuse_field(other.path, fmt::format("it cannot be given with '{}'", result.path));
        result = std::move(other);
    };
    if (body["json_schema"]) choose(read_schema(body["json_schema"], false));
    if (!body["grammar"].text("").empty())
        choose({{ResponseFormat::Kind::gbnf, body["grammar"].text()}, "grammar"});
    if (!body["regex"].text("").empty())
        choose({{ResponseFormat::Kind::regex, body["regex"].text()}, "regex"});
    return result;
}

void read_chat_options(Conversation& conversation, const Field& body, const Field& format,
                       const Field& effort) {
    ChatRequest& request = conversation.request;
    FormatField chosen = read_format(body, format);
    request.format = std::move(chosen.format);
    conversation.format_path = std::move(chosen.path);
    conversation.reasoning_path = effort.path();
    request.parallel_calls = body["parallel_tool_calls"].flag(request.parallel_calls);
    const Field continues = body["continue_final_message"];  // which is what a generation prompt does here
    request.add_generation_prompt =
        body["add_generation_prompt"].flag(true) || continues.is_text() || continues.flag();

    // Whatever a request says of reasoning outranks the server's switch and effort.
    if (effort || body["chat_template_kwargs"].first_of({"thinking", "reasoning_effort"}))
        request.reasoning = {.budget = request.reasoning.budget, .separate = request.reasoning.separate};
    read_effort(request.reasoning, effort);
    if (const Field budget =
            body.first_of({"reasoning_budget", "reasoning_budget_tokens", "thinking_budget_tokens"})) {
        request.reasoning.budget = budget.integer(-1);
        if (request.reasoning.budget == -1) request.reasoning.budget.reset();
    }
    if (body["reasoning_format"]) request.reasoning.separate = body["reasoning_format"].text() != "none";
    if (const Field variables = body["chat_template_kwargs"]) {
        request.template_variables = variables.object().dump();
        if (variables["enable_thinking"].is_flag())
            request.reasoning.enabled = variables["enable_thinking"].flag();
    }
}

}  // namespace taruca
