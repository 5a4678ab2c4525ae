#pragma once

#include "text/jinja/heap.h"

namespace taruca::jinja {

// Python's `pattern % values`, where `values` is a tuple, a dict or a single value.
Text format_with_percent(Heap& heap, Text pattern, const Value& values);

// Python's pattern.format(arguments).
Text format_with_braces(Heap& heap, Text pattern, const Arguments& arguments);

}  // namespace taruca::jinja
