#pragma once

#include <deque>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace taruca::jinja {

// Each comment lists the operands.
enum class ExpressionKind {
    literal,      // none; see `value`
    variable,     // none; see `name`
    list,         // the items
    tuple,        // the items
    dict,         // key, value, key, value...
    attribute,    // the object; see `name`
    item,         // the object, the key
    slice,        // the object, start, stop, step
    call,         // the function, then the arguments
    filter,       // the subject, then the arguments; see `name`
    test,         // the subject, then the arguments; see `name`
    keyword,      // an argument `name=value`: the value
    spread,       // an argument `*list`: the list
    spread_dict,  // an argument `**dict`: the dict
    negation,     // one
    logical_not,  // one
    logical_and,  // two or more
    logical_or,   // two or more
    arithmetic,   // two or more, applied from the left; see `operators`
    comparison,   // two or more, as in `a < b < c`; see `operators`
    conditional,  // the condition, the value if true, the value if false
    capture,      // none; the text that `body` writes
    macro,        // the parameters, each a variable or a keyword; see `name` and `body`
};

struct Statement;
using Body = std::vector<const Statement*>;

struct Expression {
    ExpressionKind kind;
    int line;
    int height = 1;  // of the tree under it
    Text name;
    Value value;
    std::vector<const Expression*> operands;
    std::vector<Operator> operators;  // between the operands
    Body body;
    bool takes_varargs = false;  // whether a macro's body uses `varargs`
    bool takes_kwargs = false;
};

// Blocks that only need their body's text, such as macro, call and filter, become a print or a set.
enum class StatementKind { print, set, branch, loop, with, break_loop, continue_loop };

struct Statement {
    struct Branch {
        const Expression* condition;
        Body body;
    };

    StatementKind kind;
    int line;
    const Expression* target = nullptr;     // set, loop, with: a variable, an attribute or a tuple
    const Expression* value = nullptr;      // print, set, loop, with
    const Expression* condition = nullptr;  // loop: optional
    bool recursive = false;                 // loop
    std::vector<Branch> branches;           // branch: `if` and each `elif`
    Body body;                              // loop, with
    Body otherwise;                         // branch, loop
};

// A parsed template. It owns the nodes, which point to each other.
struct Syntax {
    Body body;
    std::deque<Statement> statements;
    std::deque<Expression> expressions;
    std::deque<TextBuffer> texts;
};

}  // namespace taruca::jinja
