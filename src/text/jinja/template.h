#pragma once

#include <memory>
#include <string_view>

#include "text/jinja/heap.h"
#include "text/prompt.h"

namespace taruca::jinja {

struct Syntax;

// A Jinja template, in the dialect that transformers sets up for chat. Errors give the line.
// Any number of threads may render at once, each with its own Heap.
class Template {
public:
    explicit Template(std::string_view source);

    // `variables` were made on `heap`, whose limits apply. No span of the result is empty, and
    // neighbours differ in origin.
    Prompt render(Heap& heap, const Dict& variables) const;

private:
    std::shared_ptr<const Syntax> syntax_;
};

}  // namespace taruca::jinja
