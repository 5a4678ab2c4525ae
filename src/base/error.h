#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace taruca {

// What a caller can do about an error. Each front end maps these to its own statuses, in one place.
enum class ErrorKind {
    input,        // a wrong file, request or value
    usage,        // a wrong command line or option
    too_long,     // more tokens than the context holds
    unsupported,  // sound, but beyond Taruca or this model
    overloaded,   // too many requests are waiting
    unavailable,  // the model is not loaded, or is shutting down
    out_of_memory,
    internal,  // a failure of our own, the model's or the machine's
};

// The message names the thing, what was found and what was expected. No code may depend on its wording.
class Error : public std::runtime_error {
public:
    explicit Error(const std::string& message, ErrorKind error_kind = ErrorKind::input,
                   std::string blamed = {})
        : runtime_error(message), kind(error_kind), field(std::move(blamed)) {}

    // The same error, with "CONTEXT: " before its message.
    Error within(std::string_view context) const;

    ErrorKind kind;
    std::string field;  // the part of a request that is at fault, such as "messages[2].role", or empty
};

// The exception that is being handled, of whatever type.
Error current_error();

[[noreturn]] void throw_error(ErrorKind kind, const std::string& message);

template <class... Arguments>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    throw_error(kind, fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    throw_error(ErrorKind::input, fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <class... Arguments>
[[noreturn]] void fail_usage(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    throw_error(ErrorKind::usage, fmt::format(format, std::forward<Arguments>(arguments)...));
}

}  // namespace taruca
