#include "engine/generation.h"

#include <utility>

#include "engine/sampling/race.h"

namespace taruca {
namespace {

// More snapshots than this would crowd out other conversations'.
constexpr size_t max_boundaries = 8;

std::vector<int> choose_marks(std::vector<int> boundaries, int prompt_tokens) {
    std::erase_if(boundaries, [&](int length) { return length <= 0 || length > prompt_tokens; });
    std::ranges::sort(boundaries);
    // The first is likely the end of a system prompt.
    if (boundaries.size() > max_boundaries) {
        boundaries.erase(boundaries.begin() + 1, boundaries.end() - (max_boundaries - 1));
    }
    // The same prompt can then be answered again, for which its last token must be computed.
    if (prompt_tokens > 1) boundaries.push_back(prompt_tokens - 1);
    return boundaries;
}

}  // namespace

Generation::Generation(RequestId id, Request request, int context, const Tokenizer* tokenizer)
    : Sequence(std::move(request.prompt), std::move(request.embeddings),
               std::move(request.lora_scales.value()), request.source_length, std::move(request.cache_salt)),
      id_(id),
      prompt_tokens_(size()),
      max_tokens_(request.max_tokens),
      context_(context),
      sampling_(std::move(request.sampling)),
      constraint_(request.make_constraint ? request.make_constraint() : nullptr),
      top_logprobs_(request.top_logprobs),
      scores_draws_(request.scores_draws),
      reports_progress_(request.report_progress),
      gives_logits_(request.give_logits),
      tokenizer_(tokenizer),
      end_tokens_(std::move(request.end_tokens)) {
    marks = choose_marks(std::move(request.boundaries), prompt_tokens_);
    use_cache = request.use_cache;
    sampling_.prompt_tokens = prompt_tokens_;
    sampling_.source_tokens = source_length;
    if (request.score_prompt && prompt_tokens_ > 1) unscored = 0;
    if (tokenizer != nullptr) text_.emplace(*tokenizer, request);
}

int Generation::tokens_left() const {
    return std::min(context_ - size(), max_tokens_.value_or(context_) - reply_tokens());
}

std::optional<Draw> Generation::plain_draw(const Part& part, int row) {
    if (constraint_ || unscored != nowhere || part.end() < size()) return std::nullopt;
    return draw_for(row);
}

std::vector<Update> Generation::advance(Part& part, PartLogits logits, Sampler& sampler) {
    std::vector<Update> updates{{id_}};
    odds_.clear();
    try {
        for (; unscored < part.end(); logits.next()) score_next(logits.values(), sampler);
        if (part.end() < size()) {
            if (!reports_progress_ || prefill_seconds_) return {};
            updates.back().progress = {prompt_tokens_, reused.value_or(0), part.end(), seconds_run()};
            return updates;
        }
        drafted_ += static_cast<int>(draft.size());
        sample_next(updates.back(), logits, sampler);
        for (const Token drafted : draft) {
            if (updates.back().outcome || updates.back().token != drafted) break;
            ++part.kept;
            ++accepted_;
            logits.next();
            sample_next(updates.emplace_back(Update{id_}), logits, sampler);
        }
    } catch (const Error& error) {
        end(updates.back(), Finish::error, error.what());  // the rest of the batch goes on
        updates.back().outcome->error_kind = error.kind;
    }
    return updates;
}

Token Generation::sample_draft(std::span<const float> logits, std::span<const Token> text, Sampler& sampler) {
    if (draft.empty()) draft_state_ = sampler_state_;
    return sampler.sample(logits, text, sampling_, allowed_after(draft), &draft_state_);
}

std::optional<uint64_t> Generation::race_key_after(int count) const {
    return sampling_.temperature > 0 ? std::optional(race_key(sampling_.seed, size() + count)) : std::nullopt;
}

std::span<const uint64_t> Generation::allowed_after(std::span<const Token> drafted) {
    return constraint_ ? constraint_->allowed_after(drafted) : std::span<const uint64_t>();
}

Update Generation::abort(Finish finish, std::string detail) {
    Update update{id_};
    end(update, finish, std::move(detail));
    if (finish == Finish::error) update.outcome->error_kind = ErrorKind::internal;
    return update;
}

void Generation::score_next(std::span<const float> logits, Sampler& sampler) {
    prompt_probabilities_.push_back(sampler.score(logits, tokens[unscored + 1], top_logprobs_.value_or(0)));
    if (++unscored == prompt_tokens_ - 1) unscored = nowhere;
}

std::optional<Draw> Generation::draw_for(int row) {
    if (scores_draws_ || (constraint_ && constraint_->weighs_logits())) return std::nullopt;
    std::optional<Draw> draw = describe_draw(tokens, sampling_, adjustments_);
    if (!draw) return draw;
    draw->row = row;
    if (constraint_) draw->allowed = constraint_->allowed();
    return draw;
}

// What the device declines goes to the sampler, which also knows how to word a fault.
Token Generation::choose(const PartLogits& logits, Sampler& sampler, Odds& odds) {
    Token token = logits.drawn.value_or(KeptResult::declined);
    if (logits.kept != nullptr && !logits.drawn) {
        if (const std::optional<Draw> draw = draw_for(logits.row))
            logits.kept->draw({&*draw, 1}, {&token, 1});
    }
    if (token != KeptResult::declined) {
        odds.add(token, 1);  // the true ones are not worth a trip to the device
        return token;
    }
    const std::span<const float> values = logits.values();
    token = sampler.sample(values, tokens, sampling_,
                           constraint_ ? constraint_->allowed_given(values) : std::span<const uint64_t>(),
                           &sampler_state_);
    odds = sampler.odds_of_draw();
    return token;
}

void Generation::sample_next(Update& update, const PartLogits& logits, Sampler& sampler) {
    if (!prefill_seconds_) {
        prefill_seconds_ = seconds_run();
        update.progress = {prompt_tokens_, reused.value_or(0), prompt_tokens_, *prefill_seconds_};
        update.prompt_probabilities = std::move(prompt_probabilities_);
        if (gives_logits_) std::ranges::copy(logits.values(), std::back_inserter(update.logits));
    }
    if (const auto finish = limit_reached()) return end(update, *finish);

    Odds odds;
    const Token token = choose(logits, sampler, odds);
    if (top_logprobs_) {
        update.probabilities = scores_draws_ ? sampler.score_draw(token, *top_logprobs_)
                                             : sampler.score(logits.values(), token, *top_logprobs_);
    }
    if (constraint_) constraint_->accept(token);
    update.token = token;
    append(token);
    odds_.push_back(odds);
    if ((tokenizer_ != nullptr && tokenizer_->ends_generation(token)) ||
        std::ranges::count(end_tokens_, token) > 0)
        return end(update, Finish::end_token);
    if (text_) update.text = text_->push(token, seconds_run() - *prefill_seconds_);
    if (const auto finish = limit_reached()) end(update, *finish);
}

std::optional<Finish> Generation::limit_reached() const {
    if (text_ && text_->ending()) return text_->ending();
    if (reply_tokens() == max_tokens_) return Finish::max_tokens;
    if (size() == context_) return Finish::context_full;
    return std::nullopt;
}

void Generation::end(Update& update, Finish finish, std::string detail) {
    ended_ = true;
    if (text_) update.text += text_->finish();
    if (text_ && finish != Finish::error) finish = text_->ending().value_or(finish);
    if (finish == Finish::stop_string) detail = text_->stop_string();
    const double seconds = seconds_run();
    update.outcome = {.finish = finish,
                      .detail = std::move(detail),
                      .prompt_tokens = prompt_tokens_,
                      .reused_tokens = reused.value_or(0),
                      .reply_tokens = reply_tokens(),
                      .preemptions = preemptions,
                      .draft_n = drafted_,
                      .draft_n_accepted = accepted_,
                      .prefill_seconds = prefill_seconds_.value_or(seconds),
                      .decode_seconds = seconds - prefill_seconds_.value_or(seconds)};
}

}  // namespace taruca
