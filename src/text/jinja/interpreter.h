#pragma once

#include "text/jinja/heap.h"
#include "text/jinja/syntax.h"

namespace taruca::jinja {

// The text that a template writes. Throws an Error that gives the line.
Text interpret(const Syntax& syntax, Heap& heap, const Dict& variables);

}  // namespace taruca::jinja
