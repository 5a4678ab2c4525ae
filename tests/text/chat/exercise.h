#pragma once

#include <algorithm>
#include <cstdlib>

#include "base/utf8.h"
#include "text/chat/reply_parser.h"

namespace taruca::chat {

// Feeds `text` in pieces of `piece` bytes after a first of `first`, and joins neighbouring deltas of one
// kind. Aborts if a delta breaks the promises of reply.h.
inline std::vector<ReplyDelta> parse_in_pieces(ReplyParser& parser, std::string_view text, size_t first,
                                               size_t piece) {
    using Kind = ReplyDelta::Kind;
    std::vector<ReplyDelta> joined;
    int calls = 0;
    const auto add = [&](const std::vector<ReplyDelta>& deltas) {
        for (const ReplyDelta& delta : deltas) {
            const Kind previous = joined.empty() ? Kind::call : joined.back().kind;
            if (delta.text.empty() || !is_valid_utf8(delta.text)) std::abort();
            if (delta.kind == Kind::call && delta.call != calls++) std::abort();
            const bool is_in_call = previous == Kind::call || previous == Kind::arguments;
            if (delta.kind == Kind::arguments && (delta.call != calls - 1 || !is_in_call)) std::abort();
            if (delta.kind != Kind::call && delta.kind == previous) {
                joined.back().text += delta.text;
            } else {
                joined.push_back(delta);
            }
        }
    };
    for (size_t length = first; !text.empty(); length = piece) {
        add(parser.push(text.substr(0, length)));
        text.remove_prefix(std::min(length, text.size()));
    }
    add(parser.finish());
    return joined;
}

inline std::vector<Signature> sample_signatures() {
    return {signature_of({.name = "f", .parameters = R"({"properties": {"s": {"type": "string"},
                                                          "n": {"type": ["integer", "null"]}}})"}),
            signature_of({.name = "f2"}), signature_of({.name = "patch", .free_text = true})};
}

// The markers of a syntax, and what goes between them.
inline std::vector<std::string> fragments_of(const ReplyShape& shape) {
    const CallSyntax& calls = *shape.calls;
    std::vector<std::string_view> parts = {calls.tags.before_key,
                                           calls.tags.after_key,
                                           calls.tags.after_value,
                                           calls.separator,
                                           calls.closer,
                                           gemma_quote,
                                           shape.reasoning->open,
                                           shape.reasoning->close,
                                           "{",
                                           "}",
                                           "(",
                                           ")",
                                           "\"",
                                           "\\",
                                           "\n",
                                           "s",
                                           "\\ud83e",
                                           R"({"input": ")",
                                           "é",
                                           "\xF0\x9F",
                                           "12",
                                           ":"};
    for (const auto& list : {calls.after_name, calls.after_arguments, shape.reasoning->ignored})
        parts.insert(parts.end(), list.begin(), list.end());
    std::vector<std::string> fragments(parts.begin(), parts.end());
    for (const Opener& opener : calls.openers) {
        fragments.emplace_back(opener.trigger);
        for (const Signature& tool : shape.tools) {
            fragments.push_back(
                fmt::format("{}{}{}{}", opener.trigger, opener.rest, tool.name, calls.after_name[0]));
        }
    }
    return fragments;
}

// Parses any bytes as a reply, and returns how many calls it held. The first three choose the syntax, and
// 0xFF and the byte after it stand for a marker. Aborts if cutting the text changes the result.
inline size_t exercise(std::string_view input) {
    static const std::vector<Signature> tools = sample_signatures();
    if (input.size() < 3) return 0;
    const auto byte_at = [&](size_t index) { return static_cast<uint8_t>(input[index]); };
    const auto shape = std::make_shared<ReplyShape>(
        ReplyShape{.calls = &call_syntaxes()[byte_at(0) % call_syntaxes().size()],
                   .tools = tools,
                   .reasoning = reasoning_syntaxes()[byte_at(1) % reasoning_syntaxes().size()],
                   .stage = static_cast<Stage>(byte_at(2) % 4),
                   .continued = (byte_at(2) & 4) != 0,
                   .separate_reasoning = (byte_at(2) & 8) == 0,
                   .has_format = (byte_at(2) & 48) == 48});
    const std::vector<std::string> fragments = fragments_of(*shape);
    std::string text;
    for (size_t index = 3; index < input.size(); ++index) {
        if (byte_at(index) == 0xFF && index + 1 < input.size()) {
            text += fragments[byte_at(++index) % fragments.size()];
        } else {
            text += input[index];
        }
    }
    const std::vector<ReplyDelta> whole = parse_in_pieces(*make_reply_parser(shape), text, text.size(), 1);
    for (const size_t piece : {1, 7}) {
        if (parse_in_pieces(*make_reply_parser(shape), text, piece, piece) != whole) std::abort();
    }
    return std::ranges::count(whole, ReplyDelta::Kind::call, &ReplyDelta::kind);
}

}  // namespace taruca::chat
