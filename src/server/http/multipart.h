#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace taruca {

struct FormPart {
    std::string name;
    std::string file_name;     // empty if it states none
    std::string_view content;  // within the body
};

// Reads multipart/form-data (RFC 7578). Throws an Error if the body is anything else, or is cut short.
std::vector<FormPart> parse_form(std::string_view content_type, std::string_view body);

}  // namespace taruca
