#include "text/chat/syntax.h"

namespace taruca::chat {
namespace {

// Qwen 2.5 and 3, Granite 4 and many others. Qwen 2.5 Coder often writes other tags.
CallSyntax hermes(std::string_view name) {
    return {.name = name,
            .sign = "<tool_call>",
            .lead = "\n",
            .openers = {{"<tool_call>", "\n{\"name\": \""},
                        {"<tools>\n{\"name\":", " \""},
                        {"<function_call>\n{\"name\":", " \""}},
            .after_name = {R"(", "arguments": )"},
            .after_arguments = {"}\n</tool_call>", "}\n</tools>", "}\n</function_call>"}};
}

// Qwen 3 Coder and 3.5, Step, Nemotron. The first of them often leaves out <tool_call>.
CallSyntax qwen_xml() {
    return {.name = "qwen-xml",
            .sign = "<function=",
            .lead = "\n",
            .openers = {{"<tool_call>", "\n<function="}, {.trigger = "<function=", .needs_name = true}},
            .after_name = {">"},
            .notation = Notation::tagged,
            .tags = {"\n<parameter=", ">", "</parameter>", true},
            .after_arguments = {"\n</function>\n</tool_call>", "\n</function>"}};
}

CallSyntax seed() {
    return {.name = "seed",
            .sign = "<seed:tool_call>",
            .lead = "\n",
            .openers = {{"<seed:tool_call>", "\n<function="}},
            .after_name = {">"},
            .notation = Notation::tagged,
            .tags = {"\n<parameter=", ">", "</parameter>"},
            .after_arguments = {"\n</function>\n</seed:tool_call>"}};
}

// M2.
CallSyntax minimax() {
    return {.name = "minimax",
            .sign = "<minimax:tool_call>",
            .lead = "\n",
            .openers = {{"<minimax:tool_call>", "\n<invoke name=\""}},
            .after_name = {"\">"},
            .notation = Notation::tagged,
            .tags = {"\n<parameter name=\"", "\">", "</parameter>"},
            .after_arguments = {"\n</invoke>"},
            .separator = "\n<invoke name=\"",
            .closer = "\n</minimax:tool_call>"};
}

CallSyntax glm() {
    return {.name = "glm",
            .sign = "<arg_key>",
            .lead = "\n",
            .openers = {{"<tool_call>", ""}},
            .notation = Notation::tagged,
            .tags = {"\n<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>"},
            .after_arguments = {"\n</tool_call>"}};
}

// Hy3, whose template builds its tags from a suffix.
CallSyntax hy() {
    return {.name = "hy",
            .sign = "<tool_sep",
            .openers = {{"<tool_calls:opensource>", "\n<tool_call:opensource>"}},
            .after_name = {"<tool_sep:opensource>"},
            .notation = Notation::tagged,
            .tags = {"\n<arg_key:opensource>", "</arg_key:opensource>\n<arg_value:opensource>",
                     "</arg_value:opensource>"},
            .after_arguments = {"\n</tool_call:opensource>"},
            .separator = "\n<tool_call:opensource>",
            .closer = "\n</tool_calls:opensource>"};
}

// From Command R7B on.
CallSyntax cohere() {
    return {.name = "cohere",
            .sign = "<|START_ACTION|>",
            .openers = {{"<|START_ACTION|>", "[\n  {\"tool_call_id\": \"%\", \"tool_name\": \""}},
            .after_name = {R"(", "parameters": )"},
            .after_arguments = {"}"},
            .separator = ",\n  {\"tool_call_id\": \"%\", \"tool_name\": \"",
            .closer = "\n]<|END_ACTION|>",
            .has_channel = true};
}

// gpt-oss. The recipient may come before the channel or after it, and <|call|> ends the reply.
CallSyntax harmony() {
    return {.name = "harmony",
            .sign = "<|channel|>",
            .lead = " ",
            .openers = {{"<|channel|>commentary", " to=functions."},
                        {"<|channel|>analysis", " to=functions."},
                        {"to=functions.", ""}},
            .after_name = {" <|constrain|>json<|message|>", " json<|message|>", " code<|message|>",
                           "<|message|>", "<|channel|>commentary json<|message|>",
                           "<|channel|>commentary <|constrain|>json<|message|>",
                           "<|channel|>commentary<|message|>"},
            .parallel = false,
            .has_channel = true};
}

// Muse. Each call is a message to its tool.
CallSyntax atem() {
    return {.name = "atem",
            .sign = "<atem:invoke",
            .lead = " ",
            .openers = {{.trigger = "to=", .needs_name = true}},
            .between_names = "<|message|><atem:function_calls>\n<atem:invoke name=\"",
            .after_name = {"\">"},
            .notation = Notation::tagged,
            .tags = {"\n<atem:parameter name=\"", "\">", "</atem:parameter>"},
            .after_arguments = {"\n</atem:invoke>\n</atem:function_calls>"},
            .separator = "<|eom|><|start|>assistant to=",
            .has_channel = true};
}

CallSyntax inkling() {
    return {.name = "inkling",
            .sign = "<|content_invoke_tool_json|>",
            .openers = {{.trigger = "<|message_model|>", .needs_name = true}},
            .between_names = R"(<|content_invoke_tool_json|>{"name":")",
            .after_name = {R"(","args":)"},
            .after_arguments = {"}<|end_message|>"},
            .has_channel = true};
}

CallSyntax llama() {
    return {.name = "llama",
            .sign = "ipython",
            .lead = "\n",
            .openers = {{.trigger = R"({"name": ")", .needs_name = true},
                        {.trigger = R"({"name":")", .needs_name = true},
                        {.trigger = R"({"type": "function", "name": ")", .needs_name = true},
                        {"<|python_tag|>", R"( {"name": ")"},
                        {"<|python_tag|>", R"( {"type": "function", "name": ")"}},
            .after_name = {R"(", "parameters": )"},
            .after_arguments = {"}"},
            .parallel = false};
}

CallSyntax mistral() {
    return {.name = "mistral",
            .sign = "[ARGS]",
            .openers = {{"[TOOL_CALLS]", ""}},
            .after_name = {"[ARGS]", "[CALL_ID]%[ARGS]"}};
}

// Up to Nemo.
CallSyntax mistral_list() {
    return {.name = "mistral-list",
            .sign = "[TOOL_CALLS]",
            .openers = {{"[TOOL_CALLS]", R"( [{"name": ")"}},
            .after_name = {R"(", "arguments": )"},
            .after_arguments = {R"(, "id": "%"})", "}"},
            .separator = R"(, {"name": ")",
            .closer = "]"};
}

// V3 and R1.
CallSyntax deepseek_fenced() {
    return {.name = "deepseek-fenced",
            .sign = "<｜tool▁sep｜>",
            .openers = {{"<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>function<｜tool▁sep｜>"}},
            .after_name = {"\n```json\n"},
            .after_arguments = {"\n```<｜tool▁call▁end｜>"},
            .separator = "\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
            .closer = "<｜tool▁calls▁end｜>"};
}

// V3.1.
CallSyntax deepseek() {
    return {.name = "deepseek",
            .sign = "<｜tool▁sep｜>",
            .openers = {{"<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>"}},
            .after_name = {"<｜tool▁sep｜>"},
            .after_arguments = {"<｜tool▁call▁end｜>"},
            .separator = "<｜tool▁call▁begin｜>",
            .closer = "<｜tool▁calls▁end｜>"};
}

// V3.2 and V4, which name the outer tag differently.
CallSyntax deepseek_dsml(std::string_view open, std::string_view close) {
    return {.name = "deepseek-dsml",
            .sign = "｜DSML｜",
            .lead = "\n\n",
            .openers = {{open, "\n<｜DSML｜invoke name=\""}},
            .after_name = {"\">"},
            .notation = Notation::tagged,
            .tags = {"\n<｜DSML｜parameter name=\"", R"(" string="%">)", "</｜DSML｜parameter>"},
            .after_arguments = {"\n</｜DSML｜invoke>"},
            .separator = "\n<｜DSML｜invoke name=\"",
            .closer = close};
}

// K2, which sometimes leaves out the start of the section.
CallSyntax kimi() {
    return {.name = "kimi",
            .sign = "<|tool_calls_section_begin|>",
            .openers = {{"<|tool_calls_section_begin|>", " <|tool_call_begin|>functions."},
                        {"<|tool_call_begin|>", "functions."}},
            .after_name = {":%<|tool_call_argument_begin|>"},
            .after_arguments = {"<|tool_call_end|>"},
            .separator = " <|tool_call_begin|>functions.",
            .closer = " <|tool_calls_section_end|>",
            .named_ids = true};
}

CallSyntax gemma() {
    return {.name = "gemma",
            .sign = "<|tool_call>",
            .openers = {{"<|tool_call>", "call:"}},
            .notation = Notation::gemma,
            .after_arguments = {"<tool_call|>"}};
}

// Granite 3. The weights of 3.1 leave the bars out of their template's marker.
CallSyntax granite() {
    return {.name = "granite",
            .sign = "<|tool_call|>",
            .openers = {{"<|tool_call|>", R"([{"name": ")"}, {"<tool_call>", R"( [ { "name": ")"}},
            .after_name = {R"(", "arguments": )"},
            .after_arguments = {"}"},
            .separator = R"(, {"name": ")",
            .closer = "]"};
}

// Nemotron Nano 2.
CallSyntax nemotron() {
    return {.name = "nemotron",
            .sign = "<TOOLCALL>",
            .openers = {{"<TOOLCALL>", R"([{"name": ")"}},
            .after_name = {R"(", "arguments": )"},
            .after_arguments = {"}"},
            .separator = R"(, {"name": ")",
            .closer = "]</TOOLCALL>"};
}

CallSyntax lfm() {
    return {.name = "lfm",
            .sign = "List of tools: ",
            .openers = {{"<|tool_call_start|>", "["}},
            .notation = Notation::python,
            .separator = ", ",
            .closer = "]<|tool_call_end|>"};
}

ReasoningSyntax cohere_reasoning(std::string_view answer_open, std::string_view answer_close) {
    return {.sign = answer_open,
            .open = "<|START_THINKING|>",
            .close = "<|END_THINKING|>",
            .answer_open = answer_open,
            .answer_close = answer_close,
            .aside_open = "<|START_THINKING|>",
            .ignored = {answer_open, answer_close}};
}

}  // namespace

std::span<const CallSyntax> call_syntaxes() {
    static const std::vector<CallSyntax> all = {
        qwen_xml(),
        seed(),
        minimax(),
        glm(),
        hy(),
        cohere(),
        hermes("hermes"),
        harmony(),
        atem(),
        inkling(),
        mistral(),
        mistral_list(),
        deepseek_fenced(),
        deepseek(),
        deepseek_dsml("<｜DSML｜function_calls>", "\n</｜DSML｜function_calls>"),
        deepseek_dsml("<｜DSML｜tool_calls>", "\n</｜DSML｜tool_calls>"),
        kimi(),
        gemma(),
        granite(),
        nemotron(),
        lfm(),
        llama(),
    };
    return all;
}

const CallSyntax& generic_call_syntax() {
    static const CallSyntax generic = hermes("generic");
    return generic;
}

std::span<const ReasoningSyntax> reasoning_syntaxes() {
    static const std::vector<ReasoningSyntax> all = {
        {.sign = "<|channel|>analysis",
         .open = "<|channel|>analysis<|message|>",
         .close = "<|end|>",
         .after_close = "<|start|>assistant",
         .answer_open = "<|channel|>final<|message|>",
         .aside_open = "<|channel|>commentary<|message|>",
         .ignored = {"<|start|>assistant", "<|channel|>*<|message|>", "<|end|>"}},
        {.sign = "to=self",
         .open = " to=self<|message|>",
         .close = "<|eom|>",
         .after_close = "<|start|>assistant",
         .answer_open = " to=user<|message|>",
         .aside_open = " to=user<|message|>",
         .ignored = {"<|start|>assistant", " to=user<|message|>", "<|message|>", "<|eom|>"}},
        {.sign = "<|content_thinking|>",
         .open = "<|message_model|><|content_thinking|>",
         .close = "<|end_message|>",
         .answer_open = "<|message_model|><|content_text|>",
         .answer_close = "<|end_message|>",
         .aside_open = "<|message_model|><|content_text|>",
         .ignored = {"<|message_model|><|content_text|>", "<|end_message|>"}},
        {.sign = "<|channel>",
         .open = "<|channel>thought",
         .close = "<channel|>",
         .after_open = "\n",
         .before_close = "\n",
         .ignored = {"<channel|>"}},
        cohere_reasoning("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
        cohere_reasoning("<|START_TEXT|>", "<|END_TEXT|>"),
        {.sign = "<|inner_prefix|>", .open = "<|inner_prefix|>", .close = "<|inner_suffix|>"},
        {.sign = "think:opensource>", .open = "<think:opensource>", .close = "</think:opensource>"},
        {.sign = "[THINK]", .open = "[THINK]", .close = "[/THINK]"},
        {.sign = "seed:think>", .open = "<seed:think>", .close = "</seed:think>"},
        {.sign = "mm:think>", .open = "<mm:think>", .close = "</mm:think>"},
        {.sign = "<response></response>",
         .open = "<think>",
         .close = "</think>",
         .ignored = {"<response>", "</response>"},
         .only_first = true},
        {.sign = "think>",
         .open = "<think>",
         .close = "</think>",
         .after_open = "\n",
         .before_close = "\n",
         .after_close = "\n\n",
         .only_first = true},
    };
    return all;
}

}  // namespace taruca::chat
