#pragma once

#include "text/jinja/heap.h"

namespace taruca::jinja {

// Every string in the result, keys too, has Origin::message. An Error starts with `source`.
Value read_json(Heap& heap, std::string_view text, std::string_view source);

}  // namespace taruca::jinja
