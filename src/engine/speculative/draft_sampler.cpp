#include "engine/speculative/draft_sampler.h"

#include <cmath>
#include <utility>

#include "engine/sampling/race.h"

namespace taruca {
namespace {

constexpr float banned_logit = -std::numeric_limits<float>::infinity();
constexpr int max_racers = 40;

}  // namespace

DraftSampler::DraftSampler(const EngineSetup& setup, const Tokenizer* tokenizer, Lookup* lookup)
    : tokens_(setup.speculation.head.tokens),
      watcher_(setup.speculation.watcher),
      lookup_(lookup),
      sampler_(tokenizer),
      spread_(setup.model.vocabulary_size, banned_logit) {}

void DraftSampler::begin(const Generation& generation, Thresholds thresholds) {
    record_of(generation).draft = {thresholds};
}

bool DraftSampler::goes_on(const Part& part) {
    return std::ssize(part.sequence->draft) < part.room && !record_of(Generation::of(part)).draft.has_ended;
}

void DraftSampler::sample(Generation& generation, std::span<const float> logits) {
    if (!tokens_.empty()) return sample(generation, logits, tokens_);
    if (logits.size() >= spread_.size()) return extend(generation, logits.first(spread_.size()));
    std::ranges::copy(logits, spread_.begin());  // the rest is the model's padding
    extend(generation, spread_);
}

void DraftSampler::sample(Generation& generation, std::span<const float> logits,
                          std::span<const Token> tokens) {
    for (size_t index = 0; index < tokens.size(); ++index) spread_[tokens[index]] = logits[index];
    extend(generation, spread_);
    for (const Token token : tokens) spread_[token] = banned_logit;
}

void DraftSampler::extend(Generation& generation, std::span<const float> logits) {
    auto& [acceptance, draft] = record_of(generation);
    std::optional<Token> token = draw(generation, logits);
    if (token && lookup_ != nullptr) {
        const auto guess = lookup_->guess_with(generation, opinion_of(generation, logits, *token));
        token = guess ? std::optional(guess->token) : std::nullopt;
        if (guess) draft.chance *= guess->chance;
    }
    if (!token) {
        acceptance.record(false);
        draft.has_ended = true;
        return;
    }
    draft.proposed.push_back(*token);
    const bool is_kept = draft.chance >= draft.thresholds.row;
    if (is_kept) generation.draft.push_back(*token);
    draft.has_ended = !is_kept || draft.chance * acceptance.chance() < draft.thresholds.run;
}

// Nothing if the logits are unusable.
std::optional<Token> DraftSampler::draw(Generation& generation, std::span<const float> logits) {
    // For the moment the draft joins the text, which is too long to copy.
    std::vector<Token>& text = generation.tokens;
    const size_t length = text.size();
    text.insert(text.end(), generation.draft.begin(), generation.draft.end());
    if (watcher_) watcher_(text, static_cast<int>(generation.draft.size()), logits);
    std::optional<Token> token;
    try {
        token = generation.sample_draft(logits, text, sampler_);
    } catch (const Error&) {
        token.reset();
    }
    text.resize(length);
    return token;
}

// A token that wins the drafter's race by far most likely wins the model's too.
Opinion DraftSampler::opinion_of(const Generation& generation, std::span<const float> logits, Token drawn) {
    std::vector<ScoredToken> racers;
    const std::optional<uint64_t> key = generation.race_key_after(static_cast<int>(generation.draft.size()));
    if (key) {
        racers = sampler_.score_draw(drawn, max_racers).top;
    } else {
        // What beats the drawn token here has lost to it through a penalty, a bias or a grammar.
        racers.push_back({drawn, logits[drawn]});
        try {
            for (const Candidate& one : sampler_.best(logits, Odds::size)) {
                if (one.token != drawn && one.logit <= logits[drawn])
                    racers.push_back({one.token, one.logit});
            }
        } catch (const Error&) {
            racers.resize(1);  // the fault lies with a token that the request bans
        }
    }
    Opinion opinion{drawn};
    const float best = std::ranges::max(racers, {}, &ScoredToken::log_probability).log_probability;
    float weights = 0;
    float speeds = 0;
    for (const auto [token, score] : racers) {
        const float weight = std::exp(score - best);
        const float speed = key ? weight / (static_cast<float>(arrival_time(*key, token)) + 1e-4F) : weight;
        opinion.odds.add(token, speed);
        weights += weight;
        speeds += speed;
    }
    for (float& share : opinion.odds.shares) share /= speeds;
    opinion.sureness = 1 / weights;
    return opinion;
}

void DraftSampler::observe(std::span<const Part> parts) {
    for (const Part& part : parts) {
        const Generation& generation = Generation::of(part);
        const auto found = records_.find(generation.id());
        if (found == records_.end()) continue;
        const std::vector<Token> proposed = std::exchange(found->second.draft, {}).proposed;
        for (int index = 0; index < std::min<int>(std::ssize(proposed), generation.size() - part.end());
             ++index) {
            const bool stood = proposed[index] == generation.tokens[part.end() + index];
            found->second.acceptance.record(stood);
            overall_for(generation).record(stood);
        }
    }
}

DraftSampler::Record& DraftSampler::record_of(const Generation& generation) {
    const auto known = records_.find(generation.id());
    if (known != records_.end()) return known->second;
    return records_.emplace(generation.id(), Record{{overall_for(generation).chance(), 8, 48}}).first->second;
}

Acceptance& DraftSampler::overall_for(const Generation& generation) {
    return overall_.of(generation, 0.6, 8, 256);
}

}  // namespace taruca
