#include "text/chat/variables.h"

#include "text/chat/signature.h"
#include "text/jinja/json_reader.h"
#include "text/jinja/printing.h"

namespace taruca::chat {
namespace {

using jinja::Dict;
using jinja::Heap;
using jinja::Text;
using jinja::Value;

Text untrusted(Heap& heap, std::string_view text) {
    return heap.text(text, Origin::message);
}

Dict* dict_of(Heap& heap, std::initializer_list<std::pair<std::string_view, Value>> entries) {
    Dict* dict = heap.dict();
    for (const auto& [key, value] : entries) heap.set(*dict, heap.text(key), value);
    return dict;
}

Value field(Heap& heap, const Value& object, std::string_view key) {
    const Value* found = object.as_dict() != nullptr ? object.as_dict()->find(heap.text(key)) : nullptr;
    return found != nullptr ? *found : Value();
}

// Some templates walk a schema to restate it, and fail on keywords in shapes that they do not expect.
Value plain_schema_of(Heap& heap, const Value& schema) {
    Dict* properties = heap.dict();
    if (const Dict* given = field(heap, schema, "properties").as_dict()) {
        for (const auto& [name, property] : given->entries()) {
            const Value type = field(heap, property, "type");
            heap.set(*properties, name,
                     dict_of(heap, {{"type", type.is<Text>() ? type : heap.text("any")},
                                    {"description", json_text(heap, property)}}));
        }
    }
    const Value required = field(heap, schema, "required");
    return dict_of(heap, {{"type", heap.text("object")},
                          {"properties", properties},
                          {"required", required.is<jinja::List>() ? required : heap.list({})}});
}

const Dict* call_of(Heap& heap, const Dialect& dialect, const ToolCall& call) {
    Value arguments = arguments_of(heap, call);
    if (dialect.wants_arguments_as_text) arguments = json_text(heap, arguments);
    return dict_of(heap, {{"id", untrusted(heap, call.id)},
                          {"type", heap.text("function")},
                          {"function",
                           dict_of(heap, {{"name", untrusted(heap, call.name)}, {"arguments", arguments}})}});
}

const Dict* message_of(Heap& heap, const Dialect& dialect, const Turn& turn) {
    constexpr std::string_view roles[] = {"system", "developer", "user", "assistant", "tool"};
    jinja::TextBuilder text(heap);
    for (const PromptSpan& span : turn.content) text.append(span.text, span.origin);
    const bool is_null = dialect.wants_null_content && turn.content.empty() && !turn.calls.empty();
    const Value content =
        dialect.wants_parts.contains(turn.role) ? text_parts(heap, text.text()) : text.text();
    Dict* message = dict_of(heap, {{"role", heap.text(roles[static_cast<int>(turn.role)])},
                                   {"content", is_null ? Value(jinja::None()) : content}});
    const auto add = [&](std::string_view key, const std::string& value) {
        if (!value.empty()) heap.set(*message, heap.text(key), untrusted(heap, value));
    };
    add("reasoning_content", turn.reasoning);
    add("thinking", turn.reasoning);
    add("tool_call_id", turn.call_id);
    add("name", turn.name);
    if (!turn.calls.empty()) {
        jinja::ListBuilder calls(heap);
        for (const ToolCall& call : turn.calls) calls.append(call_of(heap, dialect, call));
        heap.set(*message, heap.text("tool_calls"), calls.list());
    }
    return message;
}

// Of two that are as near, the higher.
Effort nearest(std::span<const Effort> known, Effort wanted) {
    const auto distance = [&](Effort effort) {
        return std::abs(static_cast<int>(effort) - static_cast<int>(wanted));
    };
    return *std::ranges::min_element(known.rbegin(), known.rend(), {}, distance);
}

}  // namespace

Prompt render_turns(const Dialect& dialect, std::span<const Turn> turns, const RenderOptions& options) {
    Heap heap;
    Dict variables = dialect.chat_template.default_variables(heap);
    const auto set = [&](std::string_view name, const Value& value) {
        variables.set(heap.text(name), value);
    };
    // Such a template is off when it has no effort, and may not know "none".
    const bool drops_effort = dialect.effort_is_switch && options.thinking == false;
    for (const std::string_view object : options.variables) {
        if (object.empty()) continue;
        const Dict* given = jinja::read_json(heap, object, "the variables").as_dict();
        for (const auto& [key, value] : given->entries()) {
            const bool is_effort = key.is<Text>() && key.as<Text>()->view() == "reasoning_effort";
            if (!is_effort || !drops_effort) heap.set(variables, key, value);
        }
    }
    if (options.thinking) {
        set("enable_thinking", *options.thinking);
        const Value* other = variables.find(heap.text("thinking"));
        if (other == nullptr || other->is<bool>()) set("thinking", *options.thinking);
    }
    const bool gets_effort = dialect.effort_is_switch ? options.thinking == true : options.effort.has_value();
    if (gets_effort && !dialect.efforts.empty()) {
        for (const char* name : {"reasoning_effort", "reasoning_strength"})
            set(name, heap.text(name_of(nearest(dialect.efforts, options.effort.value_or(Effort::medium)))));
    }

    jinja::ListBuilder messages(heap);
    for (const Turn& turn : turns) messages.append(message_of(heap, dialect, turn));
    set("messages", messages.list());
    set("add_generation_prompt", options.add_generation_prompt);

    jinja::ListBuilder tools(heap);
    for (const Tool& tool : dialect.lists_tools ? options.tools : std::span<const Tool>()) {
        tools.append(dict_of(heap, {{"type", heap.text("function")},
                                    {"function", declaration_of(heap, tool, options.plain_schemas)}}));
    }
    if (tools.list().size > 0 || dialect.wants_tools_list) set("tools", tools.list());
    return dialect.chat_template.render(heap, variables);
}

ReasoningOptions check_variables(std::string_view variables) {
    if (variables.empty()) return {};
    Heap heap;
    const Value object = jinja::read_json(heap, variables, "the text of the template's variables");
    if (object.as_dict() == nullptr) object.reject("the template's variables", "a JSON object");
    for (const char* name : {"messages", "tools", "add_generation_prompt", "bos_token", "eos_token"}) {
        if (!field(heap, object, name).is<jinja::Undefined>())
            fail("the template's variable '{}' cannot be set", name);
    }
    ReasoningOptions reasoning;
    if (const Value thinking = field(heap, object, "thinking"); thinking.is<bool>())
        reasoning.enabled = thinking.truthy();
    if (const Value enabled = field(heap, object, "enable_thinking"); enabled.is<bool>()) {
        reasoning.enabled = enabled.truthy();
    } else if (enabled.truthy()) {
        enabled.reject("'enable_thinking'", "true or false");  // the string "false" would turn it on
    }
    if (const Value effort = field(heap, object, "reasoning_effort"); effort.is<Text>()) {
        const std::string_view name = effort.as<Text>()->view();
        reasoning.effort = name == "no_think" ? Effort::none : effort_named(name);  // Hy3's word
    }
    return reasoning;
}

const Dict* arguments_of(Heap& heap, const ToolCall& call) {
    if (call.free_text) return dict_of(heap, {{free_text_key, untrusted(heap, call.arguments)}});
    if (call.arguments.find_first_not_of(" \n\t\r") == std::string::npos) return heap.dict();
    const auto as_text = [&] { return dict_of(heap, {{"invalid_json", untrusted(heap, call.arguments)}}); };
    try {
        const Dict* arguments = jinja::read_json(heap, call.arguments, "the arguments").as_dict();
        return arguments != nullptr ? arguments : as_text();
    } catch (const Error&) {
        return as_text();
    }
}

const Dict* declaration_of(Heap& heap, const Tool& tool, bool plain_schema) {
    std::string description = tool.description;
    if (!tool.syntax.empty()) description += "\n\nThe input must follow this grammar:\n" + tool.syntax;
    const Value schema = jinja::read_json(heap, schema_of(tool), "a tool's schema");
    return dict_of(heap, {{"name", untrusted(heap, tool.name)},
                          {"description", untrusted(heap, description)},
                          {"parameters", plain_schema ? plain_schema_of(heap, schema) : schema}});
}

Text json_text(Heap& heap, const Value& value) {
    return jinja::to_json(heap, value, {.item_separator = heap.text(", "), .key_separator = heap.text(": ")});
}

}  // namespace taruca::chat
