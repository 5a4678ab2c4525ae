#include "text/chat/reply_parser.h"

#include <nlohmann/json.hpp>

#include <random>

#include "text/chat/test_model.h"
#include "text/tokenizer/unicode.h"

namespace taruca::chat {
namespace {

const Tool edit{.name = "edit", .parameters = R"({"$defs": {"text": {"type": "string"}}, "properties": {
    "code": {"type": "string"}, "zip": {"$ref": "#/$defs/text"}, "flag": {"enum": ["false"]},
    "line": {"type": "integer"}, "all": {"type": "boolean"}, "list": {"type": "array"},
    "maybe": {"type": ["string", "null"]}, "any": {}}})"};

ReplyShape shape_of(std::string_view family, std::string_view reasoning_sign = "think>") {
    return {.calls = &*std::ranges::find(call_syntaxes(), family, &CallSyntax::name),
            .tools = {signature_of(edit), signature_of({.name = "edit_all"}),
                      signature_of({.name = "patch", .free_text = true})},
            .reasoning = *std::ranges::find(reasoning_syntaxes(), reasoning_sign, &ReasoningSyntax::sign)};
}

// The result must be the same with the text cut at any byte, and at every byte.
std::string parse(const ReplyShape& shape, std::string_view text) {
    const auto shared = std::make_shared<ReplyShape>(shape);
    const std::vector<ReplyDelta> deltas = parse_in_pieces(*make_reply_parser(shared), text, 1, 1);
    for (size_t cut = 0; cut <= text.size(); ++cut)
        EXPECT_EQ(parse_in_pieces(*make_reply_parser(shared), text, cut, text.size()), deltas) << text << cut;
    ChatMessage reply;
    append_deltas(reply, deltas);
    return testing::describe(reply);
}

const std::string call = "<tool_call>\n{\"name\": \"edit\", \"arguments\": {\"line\": 1}}\n</tool_call>";

TEST(ReplyParser, ASentenceAndThenACall) {
    EXPECT_EQ(parse(shape_of("hermes"), "I will.\n" + call + "\n"), R"(I will.→edit {"line": 1})");
    EXPECT_EQ(parse(shape_of("hermes"), R"(<tool_call>{"name":"edit_all","arguments":{}})"), "→edit_all {}");
    EXPECT_EQ(parse(shape_of("llama"), R"(So: {"name": "edit", "parameters": {"code": "}\"{"}})"),
              R"(So:→edit {"code": "}\"{"})");
    EXPECT_EQ(parse(shape_of("mistral"), "So: [TOOL_CALLS]edit_all[ARGS]{}"), "So: →edit_all {}");
}

TEST(ReplyParser, WhatCannotBeParsedIsContent) {
    const ReplyShape shape = shape_of("hermes");
    EXPECT_EQ(parse(shape, "Done.</tool_call>\n" + call + "</think>"),
              R"(Done.</tool_call></think>→edit {"line": 1})");
    for (const std::string text :
         {"<tool_call> is a tag", "<tool_call>\n{\"name\": \"ed", "  a <think>b</think> \n",
          R"(<tool_call>{"name": "other", "arguments": {}}</tool_call>)"})
        EXPECT_EQ(parse(shape, text), text);
    EXPECT_EQ(parse(shape_of("llama"), R"({"name": "Ada", "age": 36})"), R"({"name": "Ada", "age": 36})");
}

TEST(ReplyParser, ASecondCallThatIsCutShortLeavesNoMarkup) {
    EXPECT_EQ(parse(shape_of("hermes"), call + "\n<tool"), R"(→edit {"line": 1})");
    EXPECT_EQ(
        parse(shape_of("granite"), R"(<|tool_call|>[{"name": "edit_all", "arguments": {}}, {"name": "ed)"),
        "→edit_all {}");
}

TEST(ReplyParser, TaggedValuesTakeTheirTypesFromTheSchema) {
    const auto arguments = [](const std::string& key, const std::string& value) {
        const std::string reply =
            parse(shape_of("qwen-xml"), "<tool_call>\n<function=edit>\n<parameter=" + key + ">\n" + value +
                                            "\n</parameter>\n</function>\n</tool_call>");
        return reply.substr(reply.find(':') + 2);
    };
    EXPECT_EQ(arguments("code", "\treturn y\n"), R"("\treturn y\n"})");
    EXPECT_EQ(arguments("code", "\n</function> \"\x01"), R"("\n</function> \"\u0001"})");
    EXPECT_EQ(arguments("code", ""), R"(""})");
    EXPECT_EQ(arguments("zip", "00731"), R"("00731"})");
    EXPECT_EQ(arguments("zip", "731"), R"("731"})");
    EXPECT_EQ(arguments("flag", "false"), R"("false"})");
    EXPECT_EQ(arguments("all", "false"), "false}");
    EXPECT_EQ(arguments("all", "True"), "true}");
    EXPECT_EQ(arguments("line", "731"), "731}");
    EXPECT_EQ(arguments("line", "seven"), R"("seven"})");
    EXPECT_EQ(arguments("list", "['a\\'', None]"), R"(["a'", null]})");
    EXPECT_EQ(arguments("maybe", "null"), "null}");
    EXPECT_EQ(arguments("maybe", "12"), R"("12"})");
    EXPECT_EQ(arguments("any", "{\"a\": 1}"), R"({"a": 1}})");
    EXPECT_EQ(arguments("any", "\"a\""), R"("\"a\""})");
    EXPECT_EQ(arguments("any", "1], [2"), R"("1], [2"})");

    EXPECT_EQ(parse(shape_of("glm"),
                    "<tool_call>edit<arg_key>code</arg_key><arg_value>\na\n</arg_value></tool_call>"
                    "<tool_call>edit_all</tool_call>"),
              R"(→edit {"code": "\na\n"}→edit_all {})");
    EXPECT_EQ(parse(shape_of("qwen-xml"), "<function=edit_all>\n</function>"), "→edit_all {}");
}

TEST(ReplyParser, OtherNotationsBecomeJson) {
    EXPECT_EQ(parse(shape_of("gemma"),
                    R"(<|tool_call>call:edit{code:<|"|>a\"{<|"|>,any:{a b:[1,None]}}<tool_call|>)"),
              R"(→edit {"code":"a\\\"{","any":{"a b":[1,null]}})");
    EXPECT_EQ(
        parse(
            shape_of("lfm"),
            R"x(<|tool_call_start|>[edit(code='")\x41\d', any={"a": True}), edit_all()]<|tool_call_end|>Wait.)x"),
        R"x(Wait.→edit {"code":"\")\u0041\\d", "any":{"a": true}}→edit_all {})x");
    EXPECT_EQ(
        parse(shape_of("deepseek-dsml"),
              "<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"edit\">\n<｜DSML｜parameter name=\"line\" "
              "string=\"false\">3</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜function_calls>"),
        R"(→edit {"line": 3})");
}

TEST(ReplyParser, OtherTags) {
    EXPECT_EQ(
        parse(
            shape_of("minimax"),
            "<minimax:tool_call>\n<invoke name=\"edit\">\n<parameter name=\"zip\">1</parameter>\n</invoke>\n"
            "<invoke name=\"edit_all\">\n</invoke>\n</minimax:tool_call>"),
        R"(→edit {"zip": "1"}→edit_all {})");
    EXPECT_EQ(parse(shape_of("seed"),
                    "<seed:tool_call>\n<function=edit>\n<parameter=line>1</parameter>\n</function>\n</"
                    "seed:tool_call>"),
              R"(→edit {"line": 1})");
}

TEST(ReplyParser, AValueMayHoldItsOwnClosingTag) {
    for (const CallSyntax& syntax : call_syntaxes()) {
        if (syntax.notation != Notation::tagged) continue;
        ReplyShape shape = shape_of(syntax.name);
        shape.calls = &syntax;
        const Tags& tags = syntax.tags;
        const std::string name =
            syntax.between_names.empty() ? "edit" : fmt::format("edit{}edit", syntax.between_names);
        const auto written = [&](std::string_view key, std::string_view value) {
            const std::string_view edge = tags.own_lines ? "\n" : "";
            const std::string text =
                fmt::format("{}{}{}{}{}{}{}{}{}{}{}{}{}", syntax.openers[0].trigger, syntax.openers[0].rest,
                            name, syntax.after_name[0], tags.before_key, key, tags.after_key, edge, value,
                            edge, tags.after_value, syntax.after_arguments[0], syntax.closer);
            return replace_all(text, "%", "true");
        };
        const std::string closing(tags.after_value);
        for (const std::string& value : {closing, "a\n" + closing + "\nb", written("line", "1") + "\nmore"}) {
            const std::string expected = "→edit {\"code\": " + Json(value).dump() + "}";
            EXPECT_EQ(parse(shape, written("code", value)), expected);
            EXPECT_EQ(parse(shape, written("code", value) + "\n"), expected);
        }
    }
    EXPECT_EQ(parse(shape_of("gemma"), R"(<|tool_call>call:edit{code:<|"|>a<|"|>b<|"|><|"|>}<tool_call|>)"),
              R"(→edit {"code":"a<|\"|>b<|\"|>"})");
}

TEST(ReplyParser, SlipsThatModelsAreKnownToMake) {
    EXPECT_EQ(
        parse(shape_of("kimi"),
              "So.<|tool_call_begin|>functions.edit_all:0<|tool_call_argument_begin|>{}<|tool_call_end|>"),
        "So.→edit_all {}");
    EXPECT_EQ(parse(shape_of("gemma", "<|channel>"), "Done.<channel|>"), "Done.");
    EXPECT_EQ(parse(shape_of("granite"), R"(<tool_call>[{"name": "edit_all", "arguments": {}}])"),
              "→edit_all {}");
}

TEST(ReplyParser, AFreeTextToolGetsItsTextAlone) {
    EXPECT_EQ(
        parse(shape_of("mistral"), R"([TOOL_CALLS]patch[ARGS]{"input": "a\n\"\\ \ud83e\udd99\ud83e."})"),
        "→patch a\n\"\\ 🦙\uFFFD.");
    EXPECT_EQ(
        parse(shape_of("qwen-xml"), "<function=patch>\n<parameter=input>\n\"\\n\n</parameter>\n</function>"),
        "→patch \"\\n");
}

TEST(ReplyParser, Reasoning) {
    ReplyShape shape = shape_of("hermes");
    EXPECT_EQ(parse(shape, "\n<think>\na\n\nb\n</think>\n\n  c"), "(a\n\nb)  c");
    EXPECT_EQ(parse(shape, "<think>a</thi"), "(a</thi)");
    shape.stage = Stage::reasoning;
    EXPECT_EQ(parse(shape, "a</think>b"), "(a)b");
    shape.separate_reasoning = false;
    EXPECT_EQ(parse(shape, "a\n</think>\n\nb"), "<think>\na\n</think>\n\nb");
    shape.stage = Stage::after_reasoning;
    EXPECT_EQ(parse(shape, "\nb"), "b");
    shape.stage = Stage::answer;
    EXPECT_EQ(parse(shape, " <think>a</think>"), " <think>a</think>");
}

TEST(ReplyParser, ACallCountsOnlyInAThinkBlockThatNeverCloses) {
    const ReplyShape shape = shape_of("hermes");
    EXPECT_EQ(parse(shape, "<think>Go.\n" + call + "\n" + call),
              R"((Go.)→edit {"line": 1}→edit {"line": 1})");
    EXPECT_EQ(parse(shape, "<think>Or " + call + "?</think>No."), "(Or " + call + "?)No.");
    EXPECT_EQ(parse(shape, "<think>Use <tool_call>.</think>No."), "(Use <tool_call>.)No.");
    const std::string cut_short = call.substr(0, call.find('1'));
    EXPECT_EQ(parse(shape, "<think>" + cut_short), "(" + cut_short + ")");
}

TEST(ReplyParser, HarmonyChannels) {
    const ReplyShape shape = shape_of("harmony", "<|channel|>analysis");
    const std::string thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
    EXPECT_EQ(parse(shape, thought + "<|channel|>final<|message|>Go to=there"), "(Hm.)Go to=there");
    EXPECT_EQ(parse(shape, thought + "<|channel|>final <|constrain|>json<|message|>{}"), "(Hm.){}");
    EXPECT_EQ(
        parse(shape, thought + "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant<|channel|>"
                               "commentary to=functions.edit <|constrain|>json<|message|>{\"line\":1}"),
        R"((Hm.)Wait.→edit {"line":1})");
}

TEST(ReplyParser, MessagesToRecipients) {
    const ReplyShape shape = shape_of("atem", "to=self");
    const std::string next = "<|eom|><|start|>assistant";
    const auto message = [](const std::string& name, const std::string& arguments) {
        return fmt::format(
            " to={0}<|message|><atem:function_calls>\n<atem:invoke name=\"{0}\">\n{1}"
            "</atem:invoke>\n</atem:function_calls>",
            name, arguments);
    };
    EXPECT_EQ(parse(shape, " to=self<|message|>Hm." + next + " to=user<|message|>Go to=edit"),
              "(Hm.)Go to=edit");
    EXPECT_EQ(parse(shape, message("edit", "<atem:parameter name=\"line\">1</atem:parameter>\n") + next +
                               message("edit_all", "")),
              R"(→edit {"line": 1}→edit_all {})");
}

TEST(ReplyParser, MessagesThatEachHaveAnEnd) {
    ReplyShape shape = shape_of("inkling", "<|content_thinking|>");
    const auto message = [](const std::string& text) {
        return "<|message_model|>" + text + "<|end_message|>";
    };
    const std::string thought = message("<|content_thinking|>Hm.");
    EXPECT_EQ(
        parse(shape, thought + message("<|content_text|>Wait.") +
                         message(R"(edit<|content_invoke_tool_json|>{"name":"edit","args":{"line":1}})")),
        R"((Hm.)Wait.→edit {"line":1})");
    shape.has_format = true;
    EXPECT_EQ(parse(shape, thought + message(R"(<|content_text|>["<|end_message|>"])")),
              R"((Hm.)["<|end_message|>"])");
}

TEST(ReplyParser, AFormattedAnswerIsLeftAsItIs) {
    ReplyShape shape = shape_of("hermes");
    shape.has_format = true;
    EXPECT_EQ(parse(shape, "<think>a</think>\n\n x " + call + " "), "(a) x " + call + " ");
    EXPECT_EQ(parse(shape, call), R"(→edit {"line": 1})");
}

TEST(ReplyParser, StreamsCallsWithTheirIndices) {
    using Kind = ReplyDelta::Kind;
    using Deltas = std::vector<ReplyDelta>;
    const auto parser = make_reply_parser(std::make_shared<ReplyShape>(shape_of("qwen-xml")));
    EXPECT_EQ(parser->push("Sure <tool"), (Deltas{{Kind::content, "Sure"}}));
    EXPECT_EQ(parser->push("_call>\n<function=edit>\n<parameter=code>\nab\n"),
              (Deltas{{Kind::call, "edit", 0}, {Kind::arguments, R"({"code": "ab)", 0}}));
    EXPECT_EQ(
        parser->push(
            "</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=patch>\n<parameter=input>\nx"),
        (Deltas{
            {Kind::arguments, "\"}", 0}, {Kind::call, "patch", 1, true}, {Kind::arguments, "x", 1, true}}));
}

TEST(ReplyParser, HoldsBackHalfACharacter) {
    const auto parser = make_reply_parser(std::make_shared<ReplyShape>());
    EXPECT_EQ(parser->push("a\xF0\x9F").at(0).text, "a");
    EXPECT_EQ(parser->push("\xA6\x99\xFF\xC3").at(0).text, "🦙\uFFFD");
    EXPECT_EQ(parser->finish().at(0).text, "\uFFFD");
}

TEST(ReplyParser, PiecesJoinToTheWholeForRandomReplies) {
    std::mt19937 random(1);
    size_t calls = 0;
    for (int round = 0; round < 1500; ++round) {
        std::string input;
        for (int index = 0; index < 3; ++index) input += static_cast<char>(random());
        for (int index = 0; index < 24; ++index) input += {'\xFF', static_cast<char>(random())};
        calls += exercise(input);
    }
    EXPECT_GT(calls, 100);
}

}  // namespace
}  // namespace taruca::chat
