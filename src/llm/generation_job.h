#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/chat_media.h"
#include "llm/llm.h"
#include "llm/reply.h"

namespace taruca {

constexpr size_t max_choices = 1024;  // in one job, over all its prompts

// What a request to generate comes to, from any front end: its prompts, and the reply that the engine
// will fill. Building one renders, tokenizes and compiles grammars, but needs none of the weights.
class GenerationJob {
public:
    explicit GenerationJob(const Llm& llm)
        : options(llm.defaults), truncates(llm.options.truncates), llm_(&llm) {}

    // A job has one chat, or any number of prompts. A chat's faults blame a field, as ChatFormat's do.
    void add_chat(ChatRequest& chat);
    void add_prompt(const std::vector<Token>& tokens);  // to be continued, with no template

    // For prompts. A chat has its own. In either, plain text stands for the format in the model's options.
    void set_format(const ResponseFormat& format);

    // Images and audio that were encoded before are in the options already. The rest may take minutes.
    // Returns false if it ceased to be wanted, and the job is then of no more use.
    bool needs_media() const { return media_.has_value(); }
    bool encode_media(const MediaWatcher& watcher = {});
    void check_media(const MediaWatcher& watcher) { media_->check(watcher); }  // sooner than that would

    // The engine copies the prompt and the options for a choice, so only so many are with it at once.
    Request request_for(size_t choice) const;
    size_t max_under_way() const;

    // About what the job holds, here and in the engine, apart from its reply and the KV cache.
    uint64_t bytes() const;

    Request options;  // all but the prompt. Set these three first
    int choices_per_prompt = 1;
    bool truncates;  // a chat that is too long loses its oldest turns

    std::shared_ptr<Reply> reply = std::make_shared<Reply>();
    std::vector<std::string> warnings;  // for the log

private:
    void add_choices(const std::vector<Token>& tokens,
                     const std::function<std::unique_ptr<ReplyParser>()>& make_parser);
    uint64_t bytes_for_a_choice() const;

    const Llm* llm_;
    std::vector<std::vector<Token>> prompts_;
    std::optional<ChatMedia> media_;
    std::vector<MediaPlace> media_places_;
};

// Tokenizing takes many times a text's own memory, so this refuses first what is far beyond `max_tokens`.
void require_plausible_length(std::string_view text, const Tokenizer& tokenizer, int max_tokens);

}  // namespace taruca
