#pragma once

#include <fmt/core.h>

#include <stdexcept>

namespace taruca {

// Bad input or a failing system. The message names the thing, what was found and what was expected.
class Error : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

// A wrong command line: the program exits with 2, not 1.
class UsageError : public Error {
public:
    using Error::Error;
};

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, const Arguments&... arguments) {
    throw Error(fmt::vformat(format, fmt::make_format_args(arguments...)));
}

}  // namespace taruca
