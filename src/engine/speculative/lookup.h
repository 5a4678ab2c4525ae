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

    // For each token that it would draft, the chance that it and all before are right. It stops where that
    // is slight, unless it must `go_on`.
    std::vector<double> guess(Generation& generation, int max, bool go_on);

    // Makes the first so many of those the draft.
    void draft(Generation& generation, int count) const;

    // After each of the request's steps.
    void learn(const Generation& generation);
    void finish(const Generation& generation);

private:
    struct Reply {
        Guesser guesser;
        std::vector<Token> guessed;
    };

    Experience& experience_of(const Generation& generation) {
        return experiences_.of(generation, bytes_ / 3);
    }
    void keep_within_limit() { experiences_.shrink_to(bytes_ / 4 * 3); }  // the rest is for a table's growth
    std::optional<Token> forced_among(std::span<const Token> tokens) const;

    size_t bytes_;  // the most that it may keep
    int vocabulary_size_;
    const Tokenizer* tokenizer_;
    BySalt<Experience> experiences_;
    std::map<RequestId, Reply> replies_;
};

}  // namespace taruca
