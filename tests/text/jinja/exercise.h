#pragma once

#include <cstdlib>

#include "base/error.h"
#include "base/utf8.h"
#include "text/jinja/json_reader.h"
#include "text/jinja/template.h"

namespace taruca::jinja {

// Renders any source under small limits, and returns whether it gave a prompt and not an Error.
// Aborts if the prompt is malformed, or if a message's character has become the template's.
inline bool exercise(std::string_view source) {
    constexpr std::string_view only_in_messages = "\U0010ABCD";
    constexpr std::string_view variables = R"({
        "messages": [{"role": "user", "content": " a\udbea\udfcdß\n"}, {"role": "assistant", "content": "b,c"}],
        "text": "é \udbea\udfcd%s{}", "data": {"b": [1, null], "\udbea\udfcd": {"x": true}},
        "numbers": [0, -1, 1.5, 1e308, 9223372036854775807, -9223372036854775808, 18446744073709551615],
        "people": [{"name": "cy", "age": 30, "pet": ["cat"]}, {"name": "\udbea\udfcd", "age": 7}]})";
    Prompt prompt;
    try {
        Heap heap({.steps = 100'000, .text_bytes = 1 << 16, .memory_bytes = 1 << 20});
        prompt = Template(source).render(heap, *read_json(heap, variables, "the variables").as_dict());
    } catch (const Error&) {
        return false;
    }
    const bool source_has_it =
        source.find(only_in_messages) != std::string::npos || source.find("\\U") != std::string::npos;
    for (size_t index = 0; index < prompt.size(); ++index) {
        const auto& [text, origin] = prompt[index];
        if (text.empty() || !is_valid_utf8(text) || (index > 0 && origin == prompt[index - 1].origin))
            std::abort();
        if (origin == Origin::template_text && !source_has_it &&
            text.find(only_in_messages) != std::string::npos)
            std::abort();
    }
    return true;
}

}  // namespace taruca::jinja
