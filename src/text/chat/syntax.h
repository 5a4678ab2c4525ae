#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

// How each family of models writes its calls and its reasoning. The parser, the grammar and the writing of
// earlier calls all follow from these rows.
namespace taruca::chat {

enum class Notation {
    json,    // {"city": "Oslo"}
    gemma,   // {city:<|"|>Oslo<|"|>}
    python,  // (city="Oslo")
    tagged,  // each argument between Tags, and strings as they are
};

constexpr std::string_view gemma_quote = "<|\"|>";

// What comes before the name of a reply's first call.
struct Opener {
    std::string_view trigger;  // exact text, after which the model has to make a call
    std::string_view rest;     // a pattern
    bool needs_name = false;   // ordinary text may hold the trigger, so it counts only before a tool's name
};

struct Tags {
    std::string_view before_key;  // a pattern
    std::string_view after_key;   // a pattern
    std::string_view after_value;
    bool own_lines = false;  // a line end comes on each side of a value
};

// opener NAME [between_names NAME] after_name ARGUMENTS after_arguments (separator NAME ...)* closer
//
// The lists hold alternative patterns (see marker.h). The first of each is the one that is written.
struct CallSyntax {
    std::string_view name;
    std::string_view sign;  // the family's templates hold this text
    std::string_view lead;  // the white space that they put between a text and a call
    std::vector<Opener> openers;
    std::string_view between_names;  // a pattern, if a message's header names the tool and so does its text
    std::vector<std::string_view> after_name = {""};
    Notation notation = Notation::json;
    Tags tags;
    std::vector<std::string_view> after_arguments = {""};
    std::string_view separator;  // if empty, each call has an opener
    std::string_view closer;
    bool parallel = true;
    bool has_channel = false;  // a call is a message of its own, and no part of the answer
    bool named_ids = false;    // ids are functions.NAME:N
};

// open after_open REASONING before_close close after_close answer_open ANSWER [answer_close]
struct ReasoningSyntax {
    std::string_view sign;
    std::string_view open;
    std::string_view close;
    std::string after_open;  // these three are the template's own, if it writes any reasoning
    std::string before_close;
    std::string after_close;
    std::string_view answer_open;
    std::string_view answer_close;
    std::string_view aside_open;  // with an answer_open, text before a call needs this and ends as reasoning
    std::vector<std::string_view> ignored;  // patterns that are no part of the content
    bool only_first = false;                // ordinary text may hold `open`, so it counts only at the start
};

// Each is in the order in which to try them.
std::span<const CallSyntax> call_syntaxes();
std::span<const ReasoningSyntax> reasoning_syntaxes();

// For templates that belong to no family.
const CallSyntax& generic_call_syntax();

}  // namespace taruca::chat
