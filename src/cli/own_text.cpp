#include "cli/own_text.h"

#include <map>
#include <random>

#include "base/error.h"
#include "base/log.h"
#include "engine/engine.h"
#include "text/chat/chat_format.h"

namespace taruca {
namespace {

constexpr std::string_view questions[] = {
    "Write a Python function that merges overlapping intervals, with tests.",
    "Why is the sea salty, and why are rivers not?",
    "A train covers 210 km in 2 h 20 min. How long does it need for 495 km? Show each step.",
    "Give three fictional customers as JSON, each with an id, an address and a list of orders.",
    "Tell a short story about a lighthouse keeper, with dialogue.",
    "My build fails with \"undefined reference to `main'\". What should I check?",
    "Explique en français les causes de la Révolution de 1789.",
    "请用中文介绍一下长江的地理和历史。",
    "Compare renting with buying a home, in a table.",
    "Write a TypeScript component that shows a searchable list.",
    "Prove that the square root of 2 is irrational.",
    "Draft a polite email that asks a supplier for a refund.",
    "¿Cómo se prepara una buena tortilla de patatas?",
    "What do beta blockers do, and what are their side effects?",
    "Write a shell script and an SQL query that report last month's largest orders.",
    "I feel stuck in my job. Can we talk it through?"};

constexpr std::string_view openings[] = {"#include <",
                                         "import os\n\n\nclass",
                                         "<!DOCTYPE html>",
                                         "{\n  \"",
                                         "Abstract. We",
                                         "\\begin{theorem}",
                                         "Chapter 3\n\n\"",
                                         "# Installation\n",
                                         "Die Geschichte der",
                                         "В начале",
                                         "日本の",
                                         "LONDON, March 4 -",
                                         "1. DEFINITIONS. In this",
                                         "package main\n",
                                         "Re: anyone else",
                                         "diff --git"};

using Prompts = std::vector<std::vector<Token>>;

// None if the model cannot chat.
Prompts chat_prompts(const Settings& settings, const Tokenizer& tokenizer) {
    if (!has_chat_template(settings)) return {};
    try {
        const ChatFormat chat(settings, tokenizer);
        Prompts prompts;
        for (const std::string_view question : questions)
            prompts.push_back(chat.encode({.messages = {{.content = std::string(question)}}}));
        return prompts;
    } catch (const Error& error) {
        log_warning("calibrating without chats: {}", error.what());
        return {};
    }
}

// Of every four, one is a chat, one has a set opening, and two start from a random token.
std::vector<Token> own_prompt(int number, const Tokenizer& tokenizer, const Prompts& chats,
                              int vocabulary_size) {
    const int turn = number / 4;
    if (number % 4 == 0 && !chats.empty() && !chats[turn % chats.size()].empty())
        return chats[turn % chats.size()];
    std::vector<Token> prompt(tokenizer.prefix().begin(), tokenizer.prefix().end());
    if (number % 4 == 1) prompt = tokenizer.encode(openings[turn % std::size(openings)]);
    if (number % 4 == 1 && !prompt.empty()) return prompt;
    prompt.push_back(
        static_cast<Token>(std::mt19937(number)() % std::min(tokenizer.size(), vocabulary_size)));
    return prompt;
}

}  // namespace

std::vector<Token> write_own_text(Model& model, const Settings& settings, const Tokenizer& tokenizer,
                                  int64_t count, const std::function<void(int64_t)>& progress) {
    const Prompts chats = chat_prompts(settings, tokenizer);
    Engine engine(model, &tokenizer);
    const int length = model.context_length();
    std::map<RequestId, std::vector<Token>> texts;
    int64_t done = 0;
    for (int number = 0; int64_t{number} * length < count; ++number) {
        std::vector<Token> prompt = own_prompt(number, tokenizer, chats, model.vocabulary_size());
        // A long system prompt would be most of every chat. The first token may be BOS.
        if (const int most = (length + 2) / 3; std::ssize(prompt) > most)
            prompt.erase(prompt.begin() + 1, prompt.end() - (most - 1));
        done += std::ssize(prompt);
        // A text that ended at once would teach nothing.
        Request request{.prompt = prompt,
                        .max_tokens = length - std::ssize(prompt),
                        .sampling = {.temperature = 1, .top_k = 200, .top_p = 1, .min_p = 0.005F},
                        .ignore_eos = true,
                        .use_cache = false};
        request.sampling.seed = number;
        texts[engine.submit(std::move(request))] = std::move(prompt);
    }
    while (!engine.idle()) {
        for (const Update& update : engine.step()) {
            if (update.outcome) update.outcome->throw_if_failed();
            if (!update.token) continue;
            texts.at(update.id).push_back(*update.token);
            progress(std::min(++done, count));
        }
    }
    std::vector<Token> all;
    for (const auto& [id, text] : texts) all.insert(all.end(), text.begin(), text.end());
    return all;
}

}  // namespace taruca
