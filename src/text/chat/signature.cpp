#include "text/chat/signature.h"

#include <nlohmann/json.hpp>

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
    if (!type.is_null() && std::find(type.begin(), type.end(), "object") == type.end())
        fail("the schema's type is {:.80}, but a tool's arguments are an \"object\"",
             type.dump(-1, ' ', true));
    type = "object";
    return {tool.name, tool.free_text, std::make_shared<OrderedJson>(std::move(schema))};
}

}  // namespace taruca::chat
