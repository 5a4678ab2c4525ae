#pragma once

#include <optional>

#include "base/strings.h"
#include "formats/hf/tokenizer_json.h"
#include "formats/tokenizer_rules.h"
#include "support/support.h"
#include "text/chat/chat_format.h"
#include "text/chat/exercise.h"

namespace taruca::testing {

// The reasoning, content and calls of a reply, on one line.
inline std::string describe(const ChatMessage& reply) {
    std::string text = reply.reasoning.empty() ? "" : "(" + reply.reasoning + ")";
    text += reply.content;
    for (const ToolCall& call : reply.calls) text += "→" + call.name + " " + call.arguments;
    return text;
}

inline bool allows(Constraint& constraint, Token token) {
    const std::span<const uint64_t> mask = constraint.allowed();
    return mask.empty() || (token / 64 < mask.size() && (mask[token / 64] >> token % 64 & 1) != 0);
}

// A chat template, with a small byte-level vocabulary that has the given control tokens.
class TestModel {
public:
    TestModel(const std::string& source, const std::vector<std::string>& controls,
              std::string_view variables = "", const std::string& tool_source = "")
        : settings_(make_settings(source, controls, tool_source)),
          tokenizer(settings_),
          format(settings_, tokenizer, variables) {}

    std::string prompt(const ChatRequest& request) const { return prompt_text(format.render(request)); }

    std::vector<Token> tokens(std::string_view text) const {
        return tokenizer.encode(text, {.add_special = false});
    }

    // Whether the model may write `text` and then end.
    bool may_write(const ChatRequest& request, std::string_view text) const {
        const std::unique_ptr<Constraint> constraint = format.prepare(request).make_constraint();
        if (!constraint) return true;
        for (const Token token : tokens(text)) {
            if (!allows(*constraint, token)) return false;
            constraint->accept(token);
        }
        return allows(*constraint, *tokenizer.eos());
    }

    // What a client gets if the model writes these tokens, which must be the same wherever their text is cut.
    ChatMessage parse(const PreparedChat& chat, std::span<const Token> reply) const {
        Detokenizer detokenizer(tokenizer, chat.decoding);
        std::string text;
        for (const Token token : reply) text += detokenizer.push(token);
        text += detokenizer.finish();
        const std::vector<ReplyDelta> whole =
            chat::parse_in_pieces(*chat.make_parser(), text, text.size(), 1);
        EXPECT_EQ(chat::parse_in_pieces(*chat.make_parser(), text, 1, 1), whole) << text;
        ChatMessage message{Role::assistant};
        append_deltas(message, whole);
        return message;
    }

    std::string reply(const ChatRequest& request, std::string_view text) const {
        return describe(parse(format.prepare(request), tokens(text)));
    }

private:
    static Settings make_settings(const std::string& source, const std::vector<std::string>& controls,
                                  const std::string& tool_source) {
        Settings settings;
        read_huggingface_tokenizer("tests/data/tokenizers/gpt2", settings);
        Settings::Texts texts = settings.texts("tokenizer.ggml.tokens");
        Settings::Integers types = settings.integers("tokenizer.ggml.token_type");
        Settings::Integers ends;
        for (const std::string& control : controls) {
            const size_t token = std::ranges::find(texts, control) - texts.begin();
            if (token == texts.size()) texts.push_back(control);
            types.resize(texts.size());
            types[token] = static_cast<int64_t>(TokenType::control);
            if (has_word("[e~[ <seed:eos> <|content_model_end_sampling|> </assistant> <SPECIAL_12> "
                         "<|END_OF_TURN_TOKEN|> <｜hy_eos:opensource｜> <|role_end|> <|assistant_end|>",
                         control))
                ends.push_back(static_cast<int64_t>(token));
        }
        settings.set("tokenizer.ggml.tokens", texts);
        settings.set("tokenizer.ggml.token_type", types);
        settings.set("taruca.tokenizer.end_ids", ends);
        settings.set("tokenizer.ggml.add_bos_token", source.find("bos_token") != std::string::npos);
        settings.set("tokenizer.chat_template", source);
        if (!tool_source.empty()) settings.set("tokenizer.chat_template.tool_use", tool_source);
        return settings;
    }

    Settings settings_;

public:
    const Tokenizer tokenizer;
    const ChatFormat format;
};

}  // namespace taruca::testing
