#pragma once

#include <memory>
#include <string_view>

#include "text/jinja/syntax.h"

namespace taruca::jinja {

// Throws an Error that gives the line.
std::unique_ptr<const Syntax> parse(std::string_view source);

}  // namespace taruca::jinja
