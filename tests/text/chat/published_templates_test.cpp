#include <nlohmann/json.hpp>

#include <cstdlib>
#include <random>
#include <set>

#include "models/chat_templates.h"
#include "os/file.h"
#include "text/chat/chat_template.h"
#include "text/chat/test_model.h"

namespace taruca {
namespace {

using testing::TestModel;

struct Case {
    std::string file;
    std::string family;
    bool keeps_reasoning = true;  // that of a call under way
};

void PrintTo(const Case& value, std::ostream* stream) {
    *stream << value.file;
}

const Case cases[] = {
    {"GLM-4.6", "glm"},
    {"GLM-4.7-Flash", "glm"},
    {"GLM-5.2", "glm"},
    {"HuggingFaceTB-SmolLM3-3B", "generic"},
    {"Kimi-K2-Thinking", "kimi"},
    {"LFM2.5-Instruct", "lfm"},
    {"Mistral-Small-3.2-24B-Instruct-2506", "mistral"},
    {"NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "qwen-xml"},
    {"NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "hermes"},
    {"Qwen-Qwen2.5-7B-Instruct", "hermes"},
    {"Qwen-Qwen3-0.6B", "hermes"},
    {"Qwen3-Coder", "qwen-xml"},
    {"Qwen3.5-4B", "qwen-xml"},
    {"deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "deepseek-fenced", false},
    {"deepseek-ai-DeepSeek-V3.1", "deepseek", false},
    {"google-gemma-2-2b-it", "generic"},
    {"google-gemma-4-31B-it", "gemma"},
    {"ibm-granite-granite-3.3-2B-Instruct", "granite"},
    {"meta-llama-Llama-3.1-8B-Instruct", "llama"},
    {"meta-llama-Llama-3.2-3B-Instruct", "llama"},
    {"microsoft-Phi-3.5-mini-instruct", "generic"},
    {"mistralai-Ministral-3-14B-Reasoning-2512", "mistral"},
    {"mistralai-Mistral-Nemo-Instruct-2407", "mistral-list"},
    {"openai-gpt-oss-120b", "harmony"},
    {"stepfun-ai-Step-3.5-Flash", "qwen-xml"},
    // Taruca's own, by architecture.
    {"deepseek32", "deepseek-dsml"},
    {"deepseek4", "deepseek-dsml"},
    // These are only among TRL's.
    {"glm5", "glm"},
    {"glm5_1", "glm"},
    {"glm5_3_v2", "glm"},
    {"glm5_3_flash_v3", "glm"},
    {"laguna_v4", "glm"},
    {"lfm3_v2", "qwen-xml"},
    {"mistral_medium_3_5_v2", "mistral"},
    {"muse_glimmer_v2", "atem"},
    {"nemotron_3_5_lightning", "qwen-xml"},
    {"nemotron_3_super", "qwen-xml"},
    {"nemotron_3_ultra", "qwen-xml"},
    {"qwen3_8_v2", "qwen-xml"},
    // These are only among llama.cpp's.
    {"Apertus-8B-Instruct", "generic"},
    {"ByteDance-Seed-OSS", "seed"},
    {"Cohere2MoE", "cohere"},
    {"CohereForAI-c4ai-command-r7b-12-2024-tool_use", "cohere"},
    {"Kimi-K2-Instruct", "kimi"},
    {"LFM2-8B-A1B", "lfm"},
    {"LFM3", "qwen-xml"},
    {"MiniMax-M2", "minimax"},
    {"NVIDIA-Nemotron-Nano-v2", "nemotron", false},
    {"deepseek-ai-DeepSeek-V3.2", "deepseek-dsml"},
    {"deepseek-ai-DeepSeek-V4", "deepseek-dsml"},
    {"deepseek-ai-DeepSeek-V4-Flash-0731", "deepseek-dsml"},
    {"ibm-granite-granite-4.0", "hermes"},
    {"ibm-granite-granite-4.1", "hermes"},
    {"inclusionai-ling-3.0-flash", "glm"},
    {"meta-llama-Llama-3.3-70B-Instruct", "llama"},
    {"muse-glimmer", "atem"},
    {"poolside-Laguna-S-2.1", "glm"},
    {"poolside-Laguna-XS-2.1", "glm"},
    {"poolside-Laguna-XS.2", "glm"},
    {"tencent-Hy3", "hy"},
    {"thinkingmachines-Inkling-2-Small", "inkling"},
    {"unsloth-mistral-Devstral-Small-2507", "mistral"},
};

const std::vector<Tool> tools = {
    {"edit", "Edits a file", R"({"type": "object", "required": ["code", "zip"], "properties": {
        "zip": {"type": "string", "pattern": "^[0-9]{5}$"}, "code": {"type": "string", "maxLength": 60},
        "mode": {"type": "string", "enum": ["false", "w"]}, "line": {"type": "integer", "minimum": -5, "maximum": 99},
        "all": {"type": "boolean"},
        "marks": {"type": "array", "maxItems": 2, "items": {"type": "object", "properties": {
            "at": {"type": ["integer", "null"]}, "as": {"type": "string", "maxLength": 5}}}}}})",
     true},
    {"edit.undo"},
    {.name = "patch", .description = "Applies a patch", .free_text = true},
};
const std::string arguments = R"({"zip": "00731", "code": "\treturn \"é🦙\" + '\\' <b>\n", "mode": "false",
    "line": -3, "all": true, "marks": [{"at": null, "as": "}]\""}, {"at": 2}]})";

// Whatever looks like one in the template, and those that only the model writes.
std::vector<std::string> control_tokens(const std::string& source) {
    std::set<std::string> tokens = {"<|constrain|>",
                                    "<|tool_call_start|>",
                                    "<|tool_call_end|>",
                                    "<end_of_turn>",
                                    "｜DSML｜",
                                    "[e~[",
                                    "<seed:eos>",
                                    "</assistant>",
                                    "<SPECIAL_12>",
                                    "<｜hy_eos:opensource｜>",
                                    "<｜hy_User:opensource｜>",
                                    "<｜hy_Assistant:opensource｜>"};
    for (size_t start = source.find_first_of("<["); start != std::string::npos;
         start = source.find_first_of("<[", start + 1)) {
        const std::string text = source.substr(start, source.find_first_of(">] \n", start) + 1 - start);
        const bool has_bar = text.find('|') != std::string::npos || text.find("｜") != std::string::npos;
        const bool is_capitals =
            text.find_first_not_of("[/]_ABCDEFGHIJKLMNOPQRSTUVWXYZ") == std::string::npos;
        if ((text.ends_with('>') && has_bar) || (text.ends_with(']') && text.size() > 4 && is_capitals))
            tokens.insert(text);
    }
    return {tokens.begin(), tokens.end()};
}

// Nothing if the template is not on this machine.
std::optional<std::string> find_template(const std::string& name) {
    Settings own;
    supply_chat_template(own, name);
    if (has_chat_template(own)) return std::string(own.text("tokenizer.chat_template"));
    std::vector<std::string> folders = {"../shared/data/templates"};
    if (const char* checkout = std::getenv("TRL_SOURCE"))
        folders.push_back(fmt::format("{}/trl/chat_templates", checkout));
    if (const char* checkout = std::getenv("LLAMA_CPP_SOURCE"))
        folders.push_back(fmt::format("{}/models/templates", checkout));
    for (const std::string& folder : folders) {
        const std::string path = fmt::format("{}/{}.jinja", folder, name);
        if (std::filesystem::exists(path)) return read_text_file(path);
    }
    return std::nullopt;
}

class PublishedTemplate : public ::testing::TestWithParam<Case> {
protected:
    void SetUp() override {
        const std::optional<std::string> source = find_template(GetParam().file);
        if (!source) GTEST_SKIP() << "none of ../shared, $LLAMA_CPP_SOURCE and $TRL_SOURCE has this template";
        model_.emplace(*source, control_tokens(*source));
        // Its template sorts a call's arguments, where a strict tool's keep their order.
        if (GetParam().family == "gemma" || GetParam().family == "inkling") request_.tools[0].strict = false;
    }

    // The assistant's turn as the template writes it, from byte `start` of the prompt up to the token that
    // ends it.
    std::vector<Token> turn_from(const std::string& prompt, size_t start) const {
        std::vector<Token> tokens = model_->tokens(prompt.substr(start));
        tokens.erase(std::ranges::find_if(
                         tokens, [&](Token token) { return model_->tokenizer.ends_generation(token); }),
                     tokens.end());
        return tokens;
    }

    std::string replay(ChatRequest request, const ChatMessage& reply) const {
        request.messages.push_back(reply);
        request.messages.insert(request.messages.end(), reply.calls.size(), {Role::tool, "RESULT"});
        return model_->prompt(request);
    }

    std::optional<TestModel> model_;
    ChatRequest request_{.messages = {{Role::system, "RULES"}, {Role::user, "QUESTION"}}, .tools = tools};
};

TEST_P(PublishedTemplate, ItsOwnCallsParseBackAndFitTheGrammar) {
    EXPECT_EQ(model_->format.tool_syntax(), GetParam().family);
    // A family may have several rows.
    std::vector<chat::Opener> openers;
    bool is_parallel = true;
    for (const chat::CallSyntax& syntax : chat::call_syntaxes()) {
        if (syntax.name != GetParam().family) continue;
        openers.insert(openers.end(), syntax.openers.begin(), syntax.openers.end());
        is_parallel = syntax.parallel;
    }
    if (openers.empty()) openers = chat::generic_call_syntax().openers;
    request_.reasoning.enabled = false;
    const PreparedChat chat = model_->format.prepare(request_);
    EXPECT_EQ(chat.warnings, std::vector<std::string>());

    const ToolCall edit{"1", "edit", arguments};
    const ToolCall undo{"2", "edit.undo", "{}"};
    const ToolCall patch{"3", "patch", "*** \"a\"\n\\n\n", true};
    for (const std::vector<ToolCall>& calls : {std::vector{edit}, {undo}, {patch}, {undo, edit, patch}}) {
        if (calls.size() > 1 && !is_parallel) continue;
        const std::string prompt = replay(request_, {.role = Role::assistant, .calls = calls});
        size_t start = std::string::npos;
        for (const chat::Opener& opener : openers)
            start = std::min(start, prompt.find(opener.trigger, prompt.find("QUESTION")));
        const std::vector<Token> tokens = turn_from(prompt, start);
        const std::string text = model_->tokenizer.decode(tokens, true);
        SCOPED_TRACE(text);

        const ChatMessage reply = model_->parse(chat, tokens);
        EXPECT_EQ(reply.content + reply.reasoning, "");
        ASSERT_EQ(reply.calls.size(), calls.size());
        for (size_t index = 0; index < calls.size(); ++index) {
            const auto value = [](const ToolCall& call) {
                return call.free_text ? Json(call.arguments) : Json::parse(call.arguments);
            };
            EXPECT_EQ(reply.calls[index].name, calls[index].name);
            EXPECT_EQ(value(reply.calls[index]), value(calls[index]));
        }
        const auto whole = chat::parse_in_pieces(*chat.make_parser(), text, text.size(), 1);
        for (size_t cut = 1; cut < text.size(); ++cut)
            ASSERT_EQ(chat::parse_in_pieces(*chat.make_parser(), text, cut, text.size()), whole) << cut;

        EXPECT_TRUE(model_->may_write(request_, text));
        if (const size_t zip = text.find("00731"); zip != std::string::npos) {
            EXPECT_FALSE(model_->may_write(request_, std::string(text).erase(zip, 1)));
        }
    }
}

TEST_P(PublishedTemplate, AReplyIsReplayedAsItWasWritten) {
    request_.reasoning.enabled = true;
    const PreparedChat chat = model_->format.prepare(request_);
    const std::string before = model_->prompt(request_);
    const std::string after = replay(
        request_,
        {Role::assistant, "", model_->format.can_reason() ? "THOUGHT" : "", {{"1", "edit", arguments}}});
    ASSERT_EQ(after.find("THOUGHT") != std::string::npos,
              model_->format.can_reason() && GetParam().keeps_reasoning);
    if (!GetParam().keeps_reasoning) return;
    ASSERT_TRUE(after.starts_with(before)) << before << "\n----\n" << after;

    const std::vector<Token> tokens = turn_from(after, before.size());
    EXPECT_TRUE(model_->may_write(request_, model_->tokenizer.decode(tokens, true))) << after;
    const ChatMessage reply = model_->parse(chat, tokens);
    EXPECT_EQ(reply.reasoning, model_->format.can_reason() ? "THOUGHT" : "");
    EXPECT_EQ(replay(request_, reply), after);
}

TEST_P(PublishedTemplate, AnArgumentMayHoldTheCallsOwnTags) {
    request_.reasoning.enabled = false;
    request_.tools = {
        {"write", "", R"({"required": ["file", "path"], "properties": {"file": {"type": "string"},
                                        "lines": {"type": "array"}, "path": {"type": "string"}}})"}};
    const auto family = std::ranges::find(chat::call_syntaxes(), GetParam().family, &chat::CallSyntax::name);
    const chat::CallSyntax& syntax =
        family == chat::call_syntaxes().end() ? chat::generic_call_syntax() : *family;
    if (syntax.name == "deepseek-dsml") return;  // its tags hold a control token, which no value can
    const auto written = [&](const Json& values) {
        const std::string prompt =
            replay(request_, {.role = Role::assistant, .calls = {{"1", "write", values.dump()}}});
        size_t start = std::string::npos;
        for (const chat::Opener& opener : syntax.openers)
            start = std::min(start, prompt.find(opener.trigger, prompt.find("QUESTION")));
        return model_->tokenizer.decode(turn_from(prompt, start), true);
    };
    const std::string closing(syntax.tags.after_value);
    const std::string ending = fmt::format("{}{}{}", closing, syntax.after_arguments.front(), syntax.closer);
    const std::string example = written({{"file", "a"}, {"other", "b"}});
    for (const std::string& file : {closing, "a\n" + closing + "\nb", "Ends with " + ending + ", always.",
                                    fmt::format("Like this:\n{0}\nOr this:\n{0}", example)}) {
        const auto is_control = [&](Token token) { return model_->tokenizer.is_control(token); };
        if (std::ranges::any_of(model_->tokens(file), is_control)) continue;
        const Json values = {{"file", file}, {"lines", Json::array({file})}, {"path", file}};
        const std::string text = written(values);
        SCOPED_TRACE(text);
        for (const bool strict : {false, true}) {
            request_.tools[0].strict = strict;
            EXPECT_TRUE(model_->may_write(request_, text)) << strict;
        }
        const ChatMessage reply = model_->parse(model_->format.prepare(request_), model_->tokens(text));
        EXPECT_EQ(reply.content, "");
        ASSERT_EQ(reply.calls.size(), 1);
        EXPECT_EQ(Json::parse(reply.calls[0].arguments), values);
    }
}

TEST_P(PublishedTemplate, AFreeTextFollowsItsGrammar) {
    request_.reasoning.enabled = false;
    request_.tools = {tools[2]};
    request_.tools[0].syntax =
        "start: \"BEGIN\" LF line+ \"END\" LF?\nline: \"+\" /.*/ LF\n%import common.LF";
    for (const auto& [input, fits] : {std::pair("BEGIN\n+\t\"é\" \\ </b>\r\n+\nEND\n", true),
                                      {"BEGIN\n+a\nEND", true},
                                      {"BEGIN\n+a\nb\nEND", false},
                                      {"BEGIN\n+a\n", false}}) {
        const std::string prompt =
            replay(request_, {.role = Role::assistant, .calls = {{"1", "patch", input, true}}});
        size_t start = std::string::npos;
        for (const chat::CallSyntax& syntax : chat::call_syntaxes()) {
            if (syntax.name != (GetParam().family == "generic" ? "hermes" : GetParam().family)) continue;
            for (const chat::Opener& opener : syntax.openers)
                start = std::min(start, prompt.find(opener.trigger, prompt.find("QUESTION")));
        }
        const std::string text = model_->tokenizer.decode(turn_from(prompt, start), true);
        EXPECT_EQ(model_->may_write(request_, text), fits) << text;
        EXPECT_EQ(model_->reply(request_, text), std::string("→patch ") + input);
    }
}

TEST_P(PublishedTemplate, NeedsNoUsersTurn) {
    request_.messages.pop_back();
    EXPECT_NE(model_->prompt(request_).find("RULES"), std::string::npos);
    const std::string prompt = replay(request_, {.role = Role::assistant, .calls = {{"1", "edit.undo"}}});
    for (const char* word : {"RULES", "Applies a patch", "RESULT"})
        EXPECT_NE(prompt.find(word), std::string::npos) << prompt;
}

TEST_P(PublishedTemplate, TextBesideCallsIsKept) {
    request_.reasoning.enabled = true;
    request_.messages.push_back({Role::assistant, "FIRST", "", {{"1", "edit", R"({"code": "ONE"})"}}});
    request_.messages.push_back({Role::tool, "DONE"});
    const std::string prompt = replay(
        request_, {Role::assistant, "SECOND", "", {{"2", "edit", R"({"code": "TWO"})"}, {"3", "edit.undo"}}});
    size_t place = 0;
    for (const char* word : {"QUESTION", "FIRST", "ONE", "DONE", "SECOND", "TWO", "RESULT"}) {
        place = prompt.find(word, place);
        ASSERT_NE(place, std::string::npos) << word << prompt;
    }
}

TEST_P(PublishedTemplate, TakesAnAgentsConversationAndLosesNothing) {
    const auto calling = [](const std::string& text, const std::vector<std::string>& codes) {
        ChatMessage message{Role::assistant, text, "thought"};
        for (const std::string& code : codes)
            message.calls.push_back({"toolu_" + code, "edit", "{\"code\": \"" + code + "\"}"});
        return message;
    };
    const auto result = [](const std::string& text, const std::string& code) {
        return ChatMessage{.role = Role::tool, .content = text, .call_id = "toolu_" + code};
    };
    if (GetParam().family == "hy") request_.reasoning.enabled = true;  // by default it would write none
    request_.messages = {{Role::system, "W01"},
                         {Role::developer, "W02"},
                         {Role::user, "W03"},
                         {Role::user, "W04"},
                         calling("Let me see.", {"W05"}),
                         result("W06", "W05"),
                         {Role::system, "W07"},
                         {Role::user, "W08"},
                         {Role::assistant, "W09"},
                         {Role::developer, "W10"},
                         {Role::user, "W11"},
                         calling("", {"W12", "W13"}),
                         result("W15", "W13"),
                         result("W14", "W12")};
    const std::string prompt = model_->prompt(request_);
    size_t previous = 0;
    for (int number = 1; number <= 15; ++number) {
        const size_t place = prompt.find(fmt::format("W{:02}", number));
        ASSERT_NE(place, std::string::npos) << number << prompt;
        if (number == 13) continue;  // its result may come first, where each call needs a turn
        EXPECT_GT(place, previous) << number << prompt;
        previous = place;
    }
    EXPECT_NE(prompt.find("Applies a patch"), std::string::npos);

    // Whichever comes next starts from a boundary, with only a few shared tokens to read again.
    const PreparedChat chat = model_->format.prepare(request_);
    for (const std::vector<ChatMessage>& more :
         {std::vector<ChatMessage>{{Role::assistant, "Done"}, {Role::user, "More"}},
          {calling("", {"x"}), result("y", "x")}}) {
        ChatRequest next = request_;
        next.messages.insert(next.messages.end(), more.begin(), more.end());
        const std::vector<Token> tokens = model_->format.prepare(next).prompt;
        const auto shared = std::ranges::mismatch(chat.prompt, tokens).in1 - chat.prompt.begin();
        const auto usable = std::ranges::upper_bound(chat.boundaries, shared);
        ASSERT_NE(usable, chat.boundaries.begin());
        EXPECT_LE(shared - usable[-1], 8);
    }

    request_.messages.push_back({Role::assistant, "It is "});
    EXPECT_TRUE(model_->prompt(request_).ends_with("It is "));
    EXPECT_EQ(model_->reply(request_, " so."), " so.");
}

// The reference renders and tokenizes each later prompt.
TEST_P(PublishedTemplate, BoundariesAreWhereLaterPromptsPart) {
    const auto calling = [](const std::string& text, const std::string& reasoning) {
        return ChatMessage{Role::assistant, text, reasoning, {{"1", "edit", R"({"code": "x"})"}}};
    };
    const ChatMessage rules{Role::system, "Be brief."};
    const ChatMessage first{Role::user, "Why?"};
    const ChatMessage second{Role::user, " And then?\n"};
    const ChatMessage said{Role::assistant, "Because.", "Hm."};
    const ChatMessage result{Role::tool, "It has \"3\" lines."};
    const std::vector<std::vector<ChatMessage>> conversations = {
        {first},
        {rules, first},
        {rules, first, said, second},
        {first, {Role::assistant, "Because."}, second, said, {Role::user, "Go on."}},
        {rules, first, said, second, {Role::developer, "Be kind."}},
        {rules, first, calling("", ""), result},
        {rules, first, calling("", "Hm."), result, said, second},
        {first, said, second, calling("Wait.", "Hm."), result, calling("", "So."), result},
        {rules, first, calling("Wait.", ""), result, calling("", ""), result, calling("", "So."), result},
        {rules, first, calling("", "Hm."), result, {Role::developer, "Be kind."}, calling("", "So."), result},
        {rules, first, calling("", "Hm."), {Role::tool, ""}},
    };
    const ChatMessage other{Role::user, "Other"};
    for (const std::vector<ChatMessage>& messages : conversations) {
        for (int variant = 0; variant < 6; ++variant) {
            const bool has_calls = std::ranges::count(messages, Role::tool, &ChatMessage::role) > 0;
            if (has_calls && variant % 2 == 0) continue;
            ChatRequest request{.messages = messages,
                                .tools = {tools.begin() + 1, tools.begin() + 1 + variant % 2}};
            if (variant >= 2) request.reasoning.enabled = variant >= 4;
            const PreparedChat chat = model_->format.prepare(request);
            std::set<int> expected;
            const auto compare = [&](size_t kept, std::initializer_list<ChatMessage> more) {
                ChatRequest later = request;
                later.messages.resize(kept);
                later.messages.insert(later.messages.end(), more);
                const std::vector<Token> tokens = model_->format.encode(later);
                const std::span prompt = std::span(chat.prompt).first(chat.prompt.size() - 1);
                expected.insert(std::ranges::mismatch(prompt, tokens).in1 - prompt.begin());
            };
            const size_t leading = messages.front().role == Role::system ? 1 : 0;
            compare(leading, {other});
            if (messages.back().role == Role::user) compare(messages.size() - 1, {other});
            compare(messages.size(), {{Role::assistant, "Sure"}, other});
            if (!request.tools.empty()) compare(messages.size(), {calling("", ""), result});

            const auto shown = [&](int length) {
                const std::span prompt(chat.prompt);
                return model_->tokenizer.decode(prompt.first(length).last(std::min(length, 40)), true) + "‸" +
                       model_->tokenizer.decode(prompt.subspan(length), true).substr(0, 40);
            };
            SCOPED_TRACE(
                fmt::format("conversation {}, variant {}", &messages - conversations.data(), variant));
            constexpr int slack = 3;
            for (const int shared : expected) {
                const auto usable = std::ranges::upper_bound(chat.boundaries, shared);
                const int best = usable == chat.boundaries.begin() ? 0 : usable[-1];
                EXPECT_LE(shared - best, slack) << shown(shared) << "\nis served by\n" << shown(best);
            }
            // It strips reasoning only up to the first answer, so some boundaries come early and go unused.
            if (GetParam().file == "Kimi-K2-Thinking" && messages.size() > 4) continue;
            for (const int boundary : chat.boundaries) {
                const auto served = expected.lower_bound(boundary);
                EXPECT_TRUE(served != expected.end() && *served - boundary <= slack) << shown(boundary);
            }
        }
    }
}

TEST_P(PublishedTemplate, WhateverTheGrammarAllowsParsesToValidCalls) {
    request_.tools.pop_back();  // a free text has no bound
    request_.tool_choice = ToolChoice::required;
    request_.reasoning.budget = 3;
    const PreparedChat chat = model_->format.prepare(request_);
    std::mt19937 random(7);
    for (int round = 0; round < 6; ++round) {
        const std::unique_ptr<Constraint> constraint = chat.make_constraint();
        std::vector<Token> tokens;
        while (!testing::allows(*constraint, *model_->tokenizer.eos())) {
            std::vector<Token> allowed;
            const std::span<const uint64_t> mask = constraint->allowed();
            for (Token token = 0; token < std::ssize(mask) * 64; ++token) {
                if ((mask[token / 64] >> token % 64 & 1) != 0) allowed.push_back(token);
            }
            ASSERT_TRUE(!allowed.empty() && tokens.size() < 5000) << model_->tokenizer.decode(tokens, true);
            tokens.push_back(allowed[random() % allowed.size()]);
            constraint->accept(tokens.back());
        }
        SCOPED_TRACE(model_->tokenizer.decode(tokens, true));
        const ChatMessage reply = model_->parse(chat, tokens);
        EXPECT_EQ(reply.content, "");
        ASSERT_FALSE(reply.calls.empty());
        for (const ToolCall& call : reply.calls) {
            const Json value = Json::parse(call.arguments);
            EXPECT_EQ(value.empty(), call.name == "edit.undo");
            if (value.empty()) continue;
            EXPECT_EQ(value.at("zip").get<std::string>().size(), 5);
            EXPECT_TRUE(value.at("code").is_string());
            EXPECT_TRUE(value.value("mode", "w") == "w" || value["mode"] == "false");
            EXPECT_TRUE(value.value("all", Json(true)).is_boolean());
            EXPECT_LE(value.value("line", 0), 99);
            EXPECT_TRUE(value.value("marks", Json::array()).is_array());
        }
    }
}

INSTANTIATE_TEST_SUITE_P(, PublishedTemplate, ::testing::ValuesIn(cases), [](const auto& test) {
    std::string name = test.param.file;
    std::ranges::replace_if(name, [](char byte) { return byte == '-' || byte == '.'; }, '_');
    return name;
});

class PublishedHarmony : public PublishedTemplate {};

TEST_P(PublishedHarmony, AnAsideNeedNotLeadToACall) {
    const std::string aside =
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>Wait.";
    const std::string next = aside + "<|end|><|start|>assistant<|channel|>";
    EXPECT_TRUE(model_->may_write(request_, aside));
    EXPECT_TRUE(model_->may_write(request_, next + "final<|message|>No."));
    EXPECT_TRUE(model_->may_write(request_, next + "commentary to=functions.edit.undo json<|message|>{}"));
    EXPECT_FALSE(model_->may_write(request_, next + "commentary to=functions.edit json<|message|>{}"));
}

TEST_P(PublishedHarmony, EarlierTextMayQuoteItsChannels) {
    const std::string thought = "<|channel|>analysis<|message|>";
    const std::string answer = "<|channel|>final<|message|>";
    const std::string quote = "Say " + thought + answer + answer;
    EXPECT_NE(replay(request_, {Role::assistant, quote, quote, {{"1", "edit.undo"}}})
                  .find("Say <|channel|>analysis <|message|><|channel|>final <|message|>"),
              std::string::npos);

    ChatRequest marked = request_;
    marked.messages.push_back({Role::assistant, thought + "R<|end|><|start|>assistant" + answer + "A"});
    request_.messages.push_back({Role::assistant, "A", "R"});
    EXPECT_EQ(model_->prompt(marked), model_->prompt(request_));
}

INSTANTIATE_TEST_SUITE_P(, PublishedHarmony, ::testing::Values(Case{"openai-gpt-oss-120b", "harmony"}));

class PublishedQwenXml : public PublishedTemplate {};

TEST_P(PublishedQwenXml, AValueMayHoldAClosingTag) {
    const auto call = [](const std::string& value) {
        return "<tool_call>\n<function=patch>\n<parameter=input>\n" + value + "</function>\n</tool_call>";
    };
    const std::string file = "<parameter>a</parameter>\n<parameter>\n  </parameter>\n    </function>";
    for (const std::string ending :
         {"\n</parameter>\n", "</parameter>\n", "</parameter>", "</parameter>\n\n"}) {
        EXPECT_TRUE(model_->may_write(request_, call(file + ending)));
        EXPECT_EQ(model_->reply(request_, call(file + ending)), "→patch " + file);
    }
    EXPECT_FALSE(model_->may_write(request_, call("a\n</parameter>\n<parameter=other>\nb\n</parameter>\n")));
    EXPECT_FALSE(model_->may_write(
        request_, call("a\n</parameter>\n</function>\n</tool_call>\nDone.\n</parameter>\n")));
}

// As an agent with a few MCP servers has.
TEST_P(PublishedQwenXml, TakesHundredsOfTools) {
    for (int number = 0; number < 300; ++number) {
        request_.tools.push_back(
            {fmt::format("mcp__server{}__{}", number % 7, number * 7919), "", tools[0].parameters});
    }
    EXPECT_TRUE(model_->may_write(request_, "<function=edit.undo>\n</function>"));
}

INSTANTIATE_TEST_SUITE_P(, PublishedQwenXml, ::testing::Values(Case{"Qwen3-Coder", "qwen-xml"}));

}  // namespace
}  // namespace taruca
