#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace taruca {
namespace {

template <class Result>
Result parse(std::string_view text, std::string_view source) {
    check_json_nesting(text, source);
    try {
        return Result::parse(text);
    } catch (const Json::exception& error) {
        std::string_view reason = error.what();
        reason.remove_prefix(reason.find("] ") + 2);  // the library's own error code
        fail("{} is not valid JSON: {}", source, reason.substr(0, 300));
    }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
    return parse<Json>(text, source);
}

OrderedJson parse_ordered_json(std::string_view text, std::string_view source) {
    return parse<OrderedJson>(text, source);
}

void check_json_nesting(std::string_view text, std::string_view source) {
    int64_t depth = 0;
    bool in_string = false;
    for (size_t index = 0; index < text.size(); ++index) {
        const char character = text[index];
        if (character == '"') {
            in_string = !in_string;
        } else if (in_string) {
            if (character == '\\') ++index;
        } else if (character == '[' || character == '{') {
            if (++depth > max_nesting)
                fail("{} nests deeper than the limit of {} levels", source, max_nesting);
        } else if (character == ']' || character == '}') {
            --depth;
        }
    }
}

}  // namespace taruca
