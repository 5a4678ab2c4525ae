#include "llm/generation_job.h"

#include <algorithm>

#include "llm/truncation.h"
#include "text/chat/blame.h"
#include "text/chat/reply_grammar.h"

namespace taruca {
namespace {

constexpr uint64_t max_copied_bytes = 8 << 20;     // for the choices that are under way, unless there is one
constexpr uint64_t bytes_for_a_kept_token = 16;    // of a prompt: here, and with its text for an echo
constexpr uint64_t bytes_for_a_copied_token = 12;  // with its key in the prompt cache

ResponseFormat or_default(const ResponseFormat& format, const Llm& llm) {
    return format.kind == ResponseFormat::Kind::text ? llm.options.format : format;
}

}  // namespace

void GenerationJob::add_chat(ChatRequest& chat) {
    if (truncates && drop_oldest_turns(chat, *llm_, options))
        warnings.push_back(
            fmt::format("dropping the oldest turns of chats that fill the context of {}", llm_->id()));
    chat.format = or_default(chat.format, *llm_);
    llm_->options.preamble.add_to(chat);
    ChatMedia& media = media_.emplace(chat, llm_->media.get(), options.cache_salt);
    PreparedChat prepared = llm_->chat().prepare(chat, media.slots(), llm_->context);
    prepared.decoding.show_control = options.decoding.show_control;
    options.boundaries = std::move(prepared.boundaries);
    options.decoding = std::move(prepared.decoding);
    options.make_constraint = std::move(prepared.make_constraint);
    options.make_answer_finder = std::move(prepared.make_answer_finder);
    warnings.insert(warnings.end(), prepared.warnings.begin(), prepared.warnings.end());
    chat::blaming("messages", [&] { add_choices(prepared.prompt, prepared.make_parser); });
    media_places_ = std::move(prepared.media);
    if (media.recall()) encode_media();
}

void GenerationJob::add_prompt(const std::vector<Token>& tokens) {
    options.decoding.starts_text = false;
    add_choices(tokens, {});
}

void GenerationJob::set_format(const ResponseFormat& format) {
    if (const std::shared_ptr<const Grammar> grammar =
            compile_format(llm_->grammars, or_default(format, *llm_))) {
        options.make_constraint = [grammar] { return grammar->start(); };
        warnings = grammar->warnings();
    }
}

void GenerationJob::add_choices(const std::vector<Token>& tokens,
                                const std::function<std::unique_ptr<ReplyParser>()>& make_parser) {
    if (tokens.empty()) fail("the prompt is empty, and the model needs a token to go on from");
    if (std::ssize(tokens) > llm_->context - (options.max_tokens == 0 ? 0 : 1))
        throw prompt_too_long(tokens.size(), llm_->context);
    if (reply->choices().size() + choices_per_prompt > max_choices)
        fail("one request may ask for at most {} completions", max_choices);
    prompts_.push_back(tokens);
    for (int choice = 0; choice < choices_per_prompt; ++choice)
        reply->add_choice(static_cast<int>(tokens.size()), choice > 0, make_parser ? make_parser() : nullptr);
}

bool GenerationJob::encode_media(const MediaWatcher& watcher) {
    if (!media_) return true;
    options.embeddings = media_->encode(media_places_, watcher);
    media_.reset();
    return options.embeddings.size() == media_places_.size();
}

Request GenerationJob::request_for(size_t choice) const {
    Request request = options;
    request.prompt = prompts_[choice / choices_per_prompt];
    request.sampling.seed += choice % choices_per_prompt;
    if (choice % choices_per_prompt > 0) request.score_prompt = false;
    // Many editors write the markers of a gap into a prompt themselves.
    const std::optional<InfillTokens>& infill = llm_->infill;
    if (infill && !options.ignore_eos && std::ranges::count(request.prompt, infill->middle) > 0)
        request.end_tokens.insert(request.end_tokens.end(), infill->ends.begin(), infill->ends.end());
    return request;
}

size_t GenerationJob::max_under_way() const {
    const size_t places = std::min<size_t>(reply->choices().size(), llm_->options.model.output_rows);
    return std::clamp<size_t>(max_copied_bytes / bytes_for_a_choice(), 1, places);
}

uint64_t GenerationJob::bytes() const {
    const uint64_t scores = options.score_prompt ? logprob_bytes(options.top_logprobs.value_or(0)) : 0;
    uint64_t bytes = max_under_way() * bytes_for_a_choice();
    for (const std::vector<Token>& prompt : prompts_)
        bytes += prompt.size() * (bytes_for_a_kept_token + scores);
    return bytes;
}

uint64_t GenerationJob::bytes_for_a_choice() const {
    uint64_t bytes = 0;
    for (const std::vector<Token>& prompt : prompts_)
        bytes = std::max(bytes, prompt.size() * bytes_for_a_copied_token);
    for (const std::string& stop : options.stop_strings) bytes += stop.size() * (1 + sizeof(size_t));
    return bytes + options.sampling.biases.size() * sizeof(LogitBias);
}

void require_plausible_length(std::string_view text, const Tokenizer& tokenizer, int max_tokens) {
    constexpr size_t harmless_bytes = 1 << 20;
    if (text.size() <= harmless_bytes) return;
    const size_t tokens = tokenizer.min_tokens(text, max_tokens);
    if (tokens > static_cast<size_t>(max_tokens))
        throw prompt_too_long(tokens, max_tokens).within("counting only its start");
}

}  // namespace taruca
