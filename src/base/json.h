#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string_view>

namespace taruca {

using Json = nlohmann::json;
using OrderedJson = nlohmann::ordered_json;  // keeps key order, but finds a key in linear time

constexpr int max_nesting = 256;  // for JSON, schemas and templates

// These throw an Error that starts with `source`, a file's name for instance.
Json parse_json(std::string_view text, std::string_view source);
OrderedJson parse_ordered_json(std::string_view text, std::string_view source);

// Throws if arrays and objects nest deeper than max_nesting. The functions above call it.
void check_json_nesting(std::string_view text, std::string_view source);

}  // namespace taruca
