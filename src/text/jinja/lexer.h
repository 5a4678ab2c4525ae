#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace taruca::jinja {

enum class LexemeKind {
    text,  // outside the tags
    print_start,
    print_end,
    block_start,
    block_end,
    name,
    string,
    integer,
    number,
    symbol,
    end,
};

struct Lexeme {
    LexemeKind kind;
    std::string text;  // a string's value; a number without underscores
    int line;
};

// Applies trim_blocks and lstrip_blocks, and drops comments. The last lexeme is LexemeKind::end.
std::vector<Lexeme> lex(std::string_view source);

[[noreturn]] void fail_at_line(int line, std::string_view message);

}  // namespace taruca::jinja
