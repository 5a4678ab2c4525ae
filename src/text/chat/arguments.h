#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/signature.h"
#include "text/chat/syntax.h"

namespace taruca::chat {

// Turns one call's arguments, in any notation, into JSON as they come; or, for a free-text tool, that text.
class ArgumentReader {
public:
    virtual ~ArgumentReader() = default;

    // Takes what it can from the start of `text`. True once the arguments are over.
    virtual bool read(std::string_view& text, std::string& output) = 0;
};

// The syntax and the signature must outlive it.
std::unique_ptr<ArgumentReader> make_argument_reader(const CallSyntax& syntax, const Signature& tool);

// A value between tags runs up to the first of these. Files hold closing tags too, so where a family's own
// start a line, one in mid-line counts only before the call's next tag.
std::vector<std::string> ends_of_value(const CallSyntax& syntax);

bool is_json(std::string_view text);

}  // namespace taruca::chat
