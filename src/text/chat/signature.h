#pragma once

#include <memory>
#include <string>

#include "base/json.h"
#include "text/chat/chat_request.h"

namespace taruca::chat {

// What a parser and a grammar need to know of a tool.
struct Signature {
    std::string name;
    bool free_text = false;
    std::shared_ptr<const OrderedJson> schema;  // of an object
};

// The JSON Schema of a tool's arguments. To the model, a free-text tool has one parameter, a string.
std::string_view schema_of(const Tool& tool);
constexpr std::string_view free_text_key = "input";

// Throws an Error unless the tool's schema is that of an object.
Signature signature_of(const Tool& tool);

}  // namespace taruca::chat
