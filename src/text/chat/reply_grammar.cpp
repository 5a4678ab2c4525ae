#include "text/chat/reply_grammar.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "text/chat/arguments.h"
#include "text/chat/blame.h"
#include "text/chat/marker.h"

namespace taruca {
namespace {

Piece format_piece(GrammarBuilder& builder, const ResponseFormat& format) {
    return chat::blaming("response_format", [&] {
        if (format.kind == ResponseFormat::Kind::gbnf) return builder.gbnf(format.definition);
        if (format.kind == ResponseFormat::Kind::regex) return builder.regex(format.definition);
        const bool is_any_object =
            format.kind == ResponseFormat::Kind::json_object && format.definition.empty();
        const OrderedJson schema =
            parse_ordered_json(is_any_object ? R"({"type": "object"})" : format.definition, "the schema");
        const PropertyOrder order = format.strict ? PropertyOrder::exact : PropertyOrder::required;
        return builder.value(
            builder.schema(schema, {.strict = format.strict, .closed = true, .order = order}));
    });
}

std::string key_of(const ResponseFormat& format) {
    return fmt::format("format {} {} {}", static_cast<int>(format.kind), format.strict, format.definition);
}

}  // namespace

std::shared_ptr<const Grammar> compile_format(const GrammarCompiler& compiler, const ResponseFormat& format) {
    if (format.kind == ResponseFormat::Kind::text) return nullptr;
    return chat::blaming("response_format", [&] {
        return compiler.build(key_of(format),
                              [&](GrammarBuilder& builder) { return format_piece(builder, format); });
    });
}

namespace chat {
namespace {

class ReplyGrammar {
public:
    ReplyGrammar(GrammarBuilder& builder, const ChatRequest& request, const ReplyShape& shape)
        : builder_(builder), request_(request), shape_(shape), calls_(*shape.calls) {}

    Piece reply() {
        const Piece some_calls = shape_.tools.empty() ? builder_.choice({}) : calls();
        const Piece rest = after_reasoning(some_calls);
        if (!shape_.reasoning || shape_.stage == Stage::answer) return rest;
        if (shape_.stage == Stage::after_reasoning) return rest;

        const ReasoningSyntax& syntax = *shape_.reasoning;
        const Piece thought = builder_.prose({std::string(syntax.close)});
        const Piece closed = builder_.sequence({thought, end_of_reasoning(), rest});
        const Piece reasoning =
            builder_.choice({closed, may_talk() && shape_.tools.empty() ? thought : unclosed(some_calls)});
        if (shape_.stage == Stage::reasoning) return reasoning;
        return builder_.choice({builder_.sequence({space_, builder_.marker(syntax.open), reasoning}), rest});
    }

private:
    bool must_call() const {
        return request_.tool_choice == ToolChoice::required || request_.tool_choice == ToolChoice::named;
    }

    bool may_talk() const { return !must_call() && !shape_.has_format; }

    // A model may stop in its reasoning. The calls in that then count, so they must be sound. If it owes a
    // call or a format, it may stop only after calls.
    Piece unclosed(Piece some_calls) {
        if (calls_.has_channel && !may_talk()) return builder_.choice({});
        std::vector<std::string> stops = triggers();
        stops.emplace_back(shape_.reasoning->close);
        return builder_.sequence(
            {builder_.prose(stops), may_talk() ? builder_.optional(some_calls) : some_calls});
    }

    Piece end_of_reasoning() {
        const ReasoningSyntax& syntax = *shape_.reasoning;
        const Piece gap = syntax.answer_open.empty() ? builder_.repeat(builder_.literal("\n"), 0, 2)
                                                     : builder_.marker(syntax.after_close);
        return builder_.sequence({builder_.marker(syntax.close), gap});
    }

    Piece after_reasoning(Piece some_calls) {
        const bool is_answering = shape_.stage == Stage::answer;
        const Piece open =
            builder_.marker(shape_.reasoning && !is_answering ? shape_.reasoning->answer_open : "");
        const Piece text = builder_.prose(triggers());
        std::vector<Piece> replies;
        if (!must_call()) {
            const Piece answer = shape_.has_format ? format_piece(builder_, request_.format) : text;
            replies.push_back(builder_.sequence({open, answer}));
            if (shape_.reasoning && !shape_.reasoning->answer_close.empty())
                replies.back() = builder_.sequence(
                    {replies.back(), builder_.optional(builder_.marker(shape_.reasoning->answer_close))});
        }
        const bool is_bound = shape_.has_format && is_answering && !must_call();
        if (!shape_.tools.empty() && !is_bound)
            replies.push_back(builder_.sequence({before_calls(open, text), some_calls}));
        // What starts as an aside may yet end the reply, or lead to an answer.
        if (calls_.has_channel && shape_.reasoning && !is_answering && may_talk())
            replies.push_back(builder_.sequence({builder_.marker(shape_.reasoning->aside_open), text}));
        return builder_.choice(replies);
    }

    // A model that must call does so at once: with text allowed first, a small one would never get to it.
    Piece before_calls(Piece answer_open, Piece text) {
        if (!calls_.has_channel || !shape_.reasoning)
            return builder_.sequence({answer_open, may_talk() ? text : space_});
        if (shape_.stage == Stage::answer)
            return builder_.sequence({may_talk() ? text : space_, end_of_reasoning(), space_});
        if (!may_talk()) return space_;
        const Piece aside =
            builder_.sequence({builder_.marker(shape_.reasoning->aside_open), text, end_of_reasoning()});
        return builder_.sequence({builder_.optional(aside), space_});
    }

    // Text cannot hold these, so where one is written, a call follows.
    std::vector<std::string> triggers() const {
        std::vector<std::string> triggers;
        if (request_.tools.empty()) return triggers;
        for (const Opener& opener : calls_.openers) {
            if (!opener.needs_name) {
                triggers.emplace_back(opener.trigger);
                continue;
            }
            const char next = (calls_.between_names.empty() ? calls_.after_name[0] : calls_.between_names)[0];
            for (const Tool& tool : request_.tools)
                triggers.push_back(fmt::format("{}{}{}", opener.trigger, tool.name, next));
        }
        return triggers;
    }

    Piece calls() {
        std::vector<Piece> openers;
        openers.reserve(calls_.openers.size());
        for (const Opener& opener : calls_.openers)
            openers.push_back(builder_.sequence({builder_.marker(opener.trigger), pattern(opener.rest)}));
        const Piece opener = builder_.choice(openers);

        const Piece after_name = any_of(calls_.after_name);
        std::vector<Piece> tools;
        tools.reserve(shape_.tools.size());
        for (const Signature& tool : shape_.tools) {
            Piece name = builder_.literal(tool.name);
            if (!calls_.between_names.empty())
                name = builder_.sequence({name, pattern(calls_.between_names), name});
            tools.push_back(builder_.sequence({name, after_name, arguments(tool)}));
        }
        const Piece call = builder_.sequence({builder_.choice(tools), any_of(calls_.after_arguments)});

        const bool is_parallel =
            calls_.parallel && request_.parallel_calls && request_.tool_choice != ToolChoice::named;
        const Piece next =
            calls_.separator.empty() ? builder_.sequence({space_, opener}) : pattern(calls_.separator);
        const Piece more = builder_.repeat(builder_.sequence({next, call}), 0, is_parallel ? unbounded : 0);
        return builder_.sequence({opener, call, more, pattern(calls_.closer), space_});
    }

    Piece arguments(const Signature& signature) {
        const auto tool = std::ranges::find(request_.tools, signature.name, &Tool::name);
        return blaming(fmt::format("tools[{}].parameters", tool - request_.tools.begin()), [&] {
            const bool strict = tool->strict || !tool->syntax.empty();
            const Schema schema =
                builder_.schema(*signature.schema,
                                {.strict = strict,
                                 .closed = true,
                                 .name = fmt::format("the tool '{}'", tool->name),
                                 .order = strict ? PropertyOrder::required : PropertyOrder::any},
                                {tool->syntax, tool->syntax_is_regex});
            if (calls_.notation == Notation::json) return builder_.value(schema);
            if (calls_.notation == Notation::gemma)  // whose template writes null as None
                return builder_.value(schema,
                                      {.quote = std::string(gemma_quote), .bare_keys = true, .python = true});
            return calls_.notation == Notation::python ? python_arguments(schema)
                                                       : tagged_arguments(schema, signature, strict);
        });
    }

    Piece python_arguments(Schema schema) {
        const auto layout = [&](Piece name, Schema value) {
            return builder_.sequence({name, builder_.literal("="), builder_.value(value, {.python = true})});
        };
        return builder_.sequence({builder_.literal("("), builder_.properties(schema, layout, pattern(", ")),
                                  builder_.literal(")")});
    }

    // Models sometimes skip the line end after a value. A strict tool demands it, since without it a string
    // that ends in one would come out a character shorter than the grammar counted.
    Piece tagged_arguments(Schema schema, const Signature& signature, bool strict) {
        const Tags& tags = calls_.tags;
        const Piece line_end = builder_.literal(tags.own_lines ? "\n" : "");
        const Piece before_key = pattern(tags.before_key);
        const Piece before_value = builder_.sequence({pattern(tags.after_key), line_end});
        const Piece after_value = builder_.sequence(
            {strict ? line_end : builder_.optional(line_end), builder_.marker(tags.after_value)});
        TextStops ends = ends_of_value(calls_, signature);
        if (!strict)
            ends.anywhere.clear();  // these differ from tool to tool, and each list is slow to compile
        const auto layout = [&](Piece name, Schema value) {
            const Piece text = builder_.raw_value(value, ends, {.python = true});
            return builder_.sequence({before_key, name, before_value, text, after_value});
        };
        return builder_.properties(schema, layout, builder_.sequence({}));
    }

    Piece any_of(std::span<const std::string_view> patterns) {
        std::vector<Piece> pieces;
        for (const std::string_view text : patterns) pieces.push_back(pattern(text));
        return builder_.choice(pieces);
    }

    Piece pattern(std::string_view text) {
        std::vector<Piece> pieces;
        while (!text.empty()) {
            const size_t length = std::min(text.find_first_of(" \n%"), text.size());
            pieces.push_back(length > 0                       ? builder_.marker(text.substr(0, length))
                             : text.front() == id_placeholder ? id_
                                                              : space_);
            text.remove_prefix(std::max<size_t>(length, 1));
        }
        return builder_.sequence(pieces);
    }

    GrammarBuilder& builder_;
    const ChatRequest& request_;
    const ReplyShape& shape_;
    const CallSyntax& calls_;
    const Piece space_ = builder_.regex("[ \\n]{0,2}");
    const Piece id_ = builder_.regex("[A-Za-z0-9]{1,9}");
};

}  // namespace

std::shared_ptr<const Grammar> compile_reply(const GrammarCompiler& compiler, const ChatRequest& request,
                                             const ReplyShape& shape) {
    if (request.tools.empty() && !shape.has_format) return nullptr;
    // A model's syntaxes depend only on whether there are tools.
    std::string key = fmt::format("reply {} {} {} {}\n", static_cast<int>(shape.stage),
                                  request.parallel_calls, static_cast<int>(request.tool_choice),
                                  request.tool_choice == ToolChoice::named ? request.chosen_tool : "");
    for (const Tool& tool : request.tools) {
        key += fmt::format("{} {} {} {} {}", tool.name, tool.strict, tool.syntax_is_regex, tool.listed,
                           tool.callable);
        for (const std::string_view text : {schema_of(tool), std::string_view(tool.syntax)})
            key += fmt::format(" {} {}\n", text.size(), text);
    }
    key += key_of(request.format);
    return blaming(shape.has_format ? "response_format" : "tools", [&] {
        return compiler.build(
            key, [&](GrammarBuilder& builder) { return ReplyGrammar(builder, request, shape).reply(); });
    });
}

}  // namespace chat
}  // namespace taruca
