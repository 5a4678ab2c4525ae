#include "engine/speculative/lookup.h"

#include <bit>

namespace taruca {
namespace {

constexpr uint64_t min_lookup_bytes = 1 << 20;
// Guessing may take these shares of a token's time: for each step, and for each drafted token that stands.
constexpr double credit_for_a_step = 0.01;
constexpr double credit_for_a_token = 0.5;
constexpr double max_credit = 8;
constexpr size_t max_few_tokens = 24;

// Those of a mask, or none if they are many.
std::vector<Token> few_tokens(std::span<const uint64_t> allowed) {
    std::vector<Token> tokens;
    for (size_t word = 0; word < allowed.size(); ++word) {
        for (uint64_t bits = allowed[word]; bits != 0; bits &= bits - 1) {
            if (tokens.size() == max_few_tokens) return {};
            tokens.push_back(static_cast<Token>(word * 64 + std::countr_zero(bits)));
        }
    }
    return tokens;
}

}  // namespace

Lookup::Lookup(const EngineSetup& setup, const Tokenizer* tokenizer)
    : bytes_(std::max(setup.speculation.lookup_bytes, min_lookup_bytes)),
      vocabulary_size_(setup.model.vocabulary_size),
      tokenizer_(tokenizer) {}

// Only a grammar's masks can make guessing dear.
std::vector<double> Lookup::guess(Generation& generation, int max, double threshold, double token_seconds) {
    auto& [guesser, guessed, credit] = replies_.at(generation.id());
    guesser.restart();
    guessed.clear();
    std::vector<double> chances;
    for (double chance = 1; std::ssize(guessed) < max && credit > 0;) {
        const Stopwatch stopwatch;
        const std::optional<Guesser::Guess> next = guess_after(generation, guessed, nullptr);
        // A thread can be held up for any length of time.
        if (token_seconds > 0) credit -= std::min(stopwatch.seconds() / token_seconds, max_credit / 4);
        if (!next) break;
        guessed.push_back(next->token);
        chances.push_back(chance *= next->chance);
        if (chance < threshold) break;
    }
    return chances;
}

std::optional<Guesser::Guess> Lookup::guess_with(Generation& generation, const Opinion& opinion) {
    if (generation.draft.empty()) replies_.at(generation.id()).guesser.restart();
    return guess_after(generation, generation.draft, &opinion);
}

std::optional<Guesser::Guess> Lookup::guess_after(Generation& generation, std::span<const Token> draft,
                                                  const Opinion* opinion) {
    const std::span<const uint64_t> allowed = generation.allowed_after(draft);
    const std::vector<Token> few = few_tokens(allowed);
    const Guesser::Draw draw{generation.race_key_after(static_cast<int>(draft.size())), allowed, few,
                             forced_among(few), opinion};
    const auto next = replies_.at(generation.id()).guesser.guess(experience_of(generation), draw);
    // A vocabulary may have tokens that the model lacks.
    return next && next->token < vocabulary_size_ ? next : std::nullopt;
}

void Lookup::draft(Generation& generation, int count) const {
    const std::vector<Token>& guessed = replies_.at(generation.id()).guessed;
    generation.draft.assign(guessed.begin(), guessed.begin() + count);
}

void Lookup::learn(const Generation& generation) {
    const std::span<const Odds> odds = generation.latest_odds();
    if (odds.empty()) return;
    const std::span<const Token> text = generation.tokens;
    auto reply = replies_.find(generation.id());
    if (reply == replies_.end())
        reply =
            replies_.emplace(generation.id(), Reply{Guesser(text.first(text.size() - odds.size()))}).first;
    double& credit = reply->second.credit;
    credit += credit_for_a_step + credit_for_a_token * static_cast<double>(odds.size() - 1);
    credit = std::min(credit, max_credit);
    Experience& experience = experience_of(generation);
    const size_t bytes = experience.bytes();
    for (size_t index = 0; index < odds.size(); ++index)
        reply->second.guesser.learn(experience, text.last(odds.size())[index], odds[index]);
    if (experience.bytes() != bytes) keep_within_limit();
}

void Lookup::finish(const Generation& generation) {
    if (replies_.erase(generation.id()) > 0 && generation.use_cache) {
        // What came from the prompt cache is most likely there already.
        const int first = std::max(generation.reused.value_or(0) - TextIndex::longest_match, 0);
        experience_of(generation).texts.append(std::span(generation.tokens).subspan(first));
        keep_within_limit();
    }
    experiences_.forget(generation.id());
}

// A model mostly spells a text with the longest tokens.
std::optional<Token> Lookup::forced_among(std::span<const Token> tokens) const {
    if (tokenizer_ == nullptr || tokens.empty()) return std::nullopt;
    const Token longest =
        std::ranges::max(tokens, {}, [&](Token token) { return tokenizer_->bytes(token).size(); });
    const auto begins_it = [&](Token token) {
        return tokenizer_->bytes(longest).starts_with(tokenizer_->bytes(token));
    };
    return std::ranges::all_of(tokens, begins_it) ? std::optional(longest) : std::nullopt;
}

}  // namespace taruca
