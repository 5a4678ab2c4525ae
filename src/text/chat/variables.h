#pragma once

#include <span>

#include "text/chat/conversation.h"
#include "text/jinja/heap.h"

// Turns and tools as a template's variables, in the shapes that transformers documents.
namespace taruca::chat {

struct RenderOptions {
    std::span<const Tool> tools;
    std::vector<std::string_view> variables;  // JSON objects, of which the later override the earlier
    std::optional<bool> thinking;
    std::optional<Effort> effort;
    bool add_generation_prompt = true;
    bool plain_schemas = false;  // give each parameter's schema as its description
};

// Gives the turns to the template as they are.
Prompt render_turns(const Dialect& dialect, std::span<const Turn> turns, const RenderOptions& options);

// Throws an Error unless `variables` is empty, or a JSON object that leaves the conversation itself alone.
// Returns what it says about reasoning.
ReasoningOptions check_variables(std::string_view variables);

// Never fails: arguments that are no JSON object become the value of one.
const jinja::Dict* arguments_of(jinja::Heap& heap, const ToolCall& call);

const jinja::Dict* declaration_of(jinja::Heap& heap, const Tool& tool, bool plain_schema = false);

// As the tojson filter writes it.
jinja::Text json_text(jinja::Heap& heap, const jinja::Value& value);

}  // namespace taruca::chat
