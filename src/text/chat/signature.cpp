#include "text/chat/signature.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace taruca::chat {

std::string_view schema_of(const Tool& tool) {
    if (tool.free_text)
        return R"({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]})";
    if (tool.parameters.empty() || tool.parameters == "{}") return R"({"type": "object", "properties": {}})";
    return tool.parameters;
}

Signature signature_of(const Tool& tool) {
    OrderedJson schema = parse_ordered_json(schema_of(tool), "the schema");
    if (!schema.is_object()) fail("the schema must be a JSON object, not {}", schema.type_name());
    OrderedJson& type = schema["type"];
    // Gemini's SDKs write capitals, and some Python programs their own word.
    const auto is_object = [](const OrderedJson& name) {
        return name == "object" || name == "OBJECT" || name == "dict";
    };
    if (!type.is_null() && std::none_of(type.begin(), type.end(), is_object))
        fail("the schema's type is {:.80}, but a tool's arguments are an \"object\"",
             type.dump(-1, ' ', true));
    type = "object";
    return {tool.name, tool.free_text, std::make_shared<OrderedJson>(std::move(schema))};
}

}  // namespace taruca::chat
