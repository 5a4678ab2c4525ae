#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "base/json.h"
#include "server/http/message.h"

namespace taruca {

// Whose shape an error takes.
enum class Dialect { openai, anthropic, llama };

// A request that is refused.
class ApiError : public Error {
public:
    ApiError(int http_status, const std::string& message, std::string blamed_field = {},
             std::string error_code = {})
        : Error(message), status(http_status), field(std::move(blamed_field)), code(std::move(error_code)) {}

    int status;
    std::string field;  // such as "messages[2].role", or empty
    std::string code;   // one of OpenAI's, or empty
};

// The exception that is being handled. Our own Error means bad input, and anything unforeseen is a 500.
ApiError current_error();

inline constexpr std::string_view context_code = "context_length_exceeded";
ApiError context_exceeded(size_t tokens, int context, std::string field);

OrderedJson error_body(const ApiError& error, Dialect dialect);
HttpResponse error_response(const ApiError& error, Dialect dialect);

// A client's text for a message: in quotes, and cut short if it is long.
std::string quote(std::string_view text);

// Compact JSON. Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const OrderedJson& value);

}  // namespace taruca
