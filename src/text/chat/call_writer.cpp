#include "text/chat/call_writer.h"

#include "text/chat/conversation.h"
#include "text/chat/marker.h"
#include "text/chat/variables.h"
#include "text/jinja/printing.h"

namespace taruca::chat {
namespace {

void append_pattern(Prompt& prompt, std::string_view pattern, std::string_view id) {
    const size_t place = pattern.find(id_placeholder);
    append_text(prompt, pattern.substr(0, place), Origin::template_text);
    if (place == std::string_view::npos) return;
    append_text(prompt, id.substr(id.rfind(':') + 1), Origin::message);  // a named id ends in its number
    append_text(prompt, pattern.substr(place + 1), Origin::template_text);
}

std::string python_arguments(jinja::Heap& heap, const jinja::Dict& arguments) {
    std::string text;
    for (const auto& [key, value] : arguments.entries()) {
        if (!text.empty()) text += ", ";
        text += key.as<jinja::Text>()->view();
        text += '=';
        const bool is_word = value.is<bool>() || value.is<jinja::None>();
        text += is_word ? jinja::to_repr(heap, value).view() : json_text(heap, value).view();
    }
    return "(" + text + ")";
}

}  // namespace

bool is_writable(const CallSyntax& syntax) {
    return syntax.notation == Notation::json || syntax.notation == Notation::python;
}

Prompt write_calls(const CallSyntax& syntax, std::span<const ToolCall> calls) {
    jinja::Heap heap;
    Prompt prompt;
    for (const ToolCall& call : calls) {
        if (prompt.empty() || syntax.separator.empty()) {
            if (!prompt.empty()) append_pattern(prompt, syntax.lead, call.id);
            append_pattern(prompt, syntax.openers.front().trigger, call.id);
            append_pattern(prompt, syntax.openers.front().rest, call.id);
        } else {
            append_pattern(prompt, syntax.separator, call.id);
        }
        append_text(prompt, call.name, Origin::message);
        if (!syntax.between_names.empty()) {
            append_pattern(prompt, syntax.between_names, call.id);
            append_text(prompt, call.name, Origin::message);
        }
        append_pattern(prompt, syntax.after_name.front(), call.id);
        const jinja::Dict* arguments = arguments_of(heap, call);
        if (syntax.notation == Notation::python) {
            append_text(prompt, python_arguments(heap, *arguments), Origin::message);
        } else {
            append_text(prompt, json_text(heap, arguments).view(), Origin::message);
        }
        append_pattern(prompt, syntax.after_arguments.front(), call.id);
    }
    append_pattern(prompt, syntax.closer, "");
    return prompt;
}

Prompt write_result(const Prompt& content) {
    Prompt prompt = {{"<tool_response>\n", Origin::message}};
    append_prompt(prompt, content);
    append_text(prompt, "\n</tool_response>", Origin::message);
    return prompt;
}

Prompt write_reasoning(const ReasoningSyntax& syntax, std::string_view reasoning) {
    Prompt prompt = {{std::string(syntax.open) + syntax.after_open, Origin::template_text}};
    append_text(prompt, reasoning, Origin::message);
    append_text(prompt, syntax.before_close + std::string(syntax.close) + syntax.after_close,
                Origin::template_text);
    return prompt;
}

std::string write_declaration(const Tool& tool) {
    jinja::Heap heap;
    return std::string(json_text(heap, declaration_of(heap, tool)).view());
}

Prompt write_tool_guide(const CallSyntax& syntax, std::span<const Tool> tools) {
    Prompt prompt = {{"You have these tools:\n", Origin::message}};
    for (const Tool& tool : tools) {
        append_text(prompt, write_declaration(tool), Origin::message);
        append_text(prompt, "\n", Origin::message);
    }
    append_text(prompt, "\nWhen a tool would help, call it by replying in exactly this form:\n",
                Origin::message);
    const ToolCall example{call_id(syntax, "tool_name", 0), "tool_name", R"({"parameter": "value"})"};
    append_prompt(prompt, write_calls(syntax, {&example, 1}));
    append_text(prompt, "\nYou will be given its result. When you need no tool, answer in plain text.",
                Origin::message);
    return prompt;
}

}  // namespace taruca::chat
