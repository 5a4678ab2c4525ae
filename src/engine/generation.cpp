#include "engine/generation.h"

#include <utility>

namespace taruca {

Generation::Generation(RequestId id, Request request, int context, const Tokenizer* tokenizer)
    : Sequence{.tokens = std::move(request.prompt)},
      id_(id),
      prompt_tokens_(static_cast<int>(tokens.size())),
      max_tokens_(request.max_tokens),
      context_(context),
      sampling_(std::move(request.sampling)),
      tokenizer_(tokenizer),
      stop_filter_(request.stop_strings) {
    if (tokenizer != nullptr) detokenizer_.emplace(*tokenizer, request.decoding);
    top_probabilities = request.top_probabilities;
    if (request.make_constraint) constraint = request.make_constraint();
}

Update Generation::advance(std::span<const float> logits, Sampler& sampler) {
    Update update{id_};
    if (!prompt_seconds_) {
        prompt_seconds_ = stopwatch_.seconds();
        update.progress = {prompt_tokens_, reused.value_or(0), prompt_tokens_, *prompt_seconds_};
    }
    if (const auto finish = limit_reached()) {
        end(update, *finish);
        return update;
    }
    try {
        const Token token = sampler.sample(logits, tokens, sampling_,
                                           constraint ? constraint->allowed() : std::span<const uint64_t>());
        if (constraint) constraint->accept(token);
        if (top_probabilities) update.probabilities = sampler.score(logits, token, *top_probabilities);
        update.token = token;
    } catch (const Error& error) {
        end(update, Finish::error, error.what());  // the rest of the batch goes on
        return update;
    }
    tokens.push_back(*update.token);
    if (tokenizer_ != nullptr && tokenizer_->ends_generation(*update.token)) {
        end(update, Finish::end_token);
        return update;
    }
    if (detokenizer_) update.text = stop_filter_.push(detokenizer_->push(*update.token));
    if (const auto finish = limit_reached()) end(update, *finish);
    return update;
}

Update Generation::abort(Finish finish, std::string detail) {
    Update update{id_};
    end(update, finish, std::move(detail));
    return update;
}

std::optional<Finish> Generation::limit_reached() const {
    if (stop_filter_.found()) return Finish::stop_string;
    if (std::ssize(tokens) - prompt_tokens_ == max_tokens_) return Finish::max_tokens;
    if (std::ssize(tokens) == context_) return Finish::context_full;
    return std::nullopt;
}

void Generation::end(Update& update, Finish finish, std::string detail) {
    if (detokenizer_) update.text += stop_filter_.push(detokenizer_->finish());
    update.text += stop_filter_.finish();
    if (finish == Finish::stop_string) detail = *stop_filter_.found();
    const double seconds = stopwatch_.seconds();
    update.outcome = {.finish = finish,
                      .detail = std::move(detail),
                      .prompt_tokens = prompt_tokens_,
                      .reused_tokens = reused.value_or(0),
                      .reply_tokens = static_cast<int>(tokens.size()) - prompt_tokens_,
                      .pauses = pauses,
                      .prompt_seconds = prompt_seconds_.value_or(seconds),
                      .reply_seconds = seconds - prompt_seconds_.value_or(seconds)};
}

}  // namespace taruca
