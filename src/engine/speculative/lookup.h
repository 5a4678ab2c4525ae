#pragma once

#include <map>

#include "engine/setup.h"
#include "engine/speculative/by_salt.h"
#include "engine/speculative/guesser.h"

namespace taruca {

// The drafter that needs no model: a Guesser for each request, and what requests have taught them.
class Lookup {
public:
    // The tokenizer may be null.
    Lookup(const EngineSetup& setup, const Tokenizer* tokenizer);

    // For each token that it would draft, the chance that it and all before are right. It stops below the
    // `threshold`. Unless `token_seconds` is 0, it rests while its guesses take more time than they save.
    std::vector<double> guess(Generation& generation, int max, double threshold, double token_seconds);

    // The token after the draft, given a drafter's opinion too. It is asked for each of the draft's in turn.
    std::optional<Guesser::Guess> guess_with(Generation& generation, const Opinion& opinion);

    // Makes the first so many of those the draft.
    void draft(Generation& generation, int count) const;

    // After each of the request's steps.
    void learn(const Generation& generation);
    void finish(const Generation& generation);

private:
    static constexpr double first_credit = 2;

    struct Reply {
        Guesser guesser;
        std::vector<Token> guessed;
        double credit = first_credit;  // time that guessing may yet take, in tokens
    };

    Experience& experience_of(const Generation& generation) {
        return experiences_.of(generation, bytes_ / 5);
    }
    // A key has room for two full salts, and for requests that keep nothing. The last quarter is for a
    // table's growth.
    void keep_within_limit() { experiences_.shrink_to(bytes_ / 2, bytes_ / 4 * 3); }
    std::optional<Guesser::Guess> guess_after(Generation& generation, std::span<const Token> draft,
                                              const Opinion* opinion);
    std::optional<Token> forced_among(std::span<const Token> tokens) const;

    size_t bytes_;  // the most that it may keep
    int vocabulary_size_;
    const Tokenizer* tokenizer_;
    BySalt<Experience> experiences_;
    std::map<RequestId, Reply> replies_;
};

}  // namespace taruca
