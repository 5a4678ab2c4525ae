#pragma once

#include <optional>

#include "engine/speculative/context_table.h"
#include "engine/speculative/text_index.h"

namespace taruca {

// What speaks for a token: guesser.cpp lists the clues.
using Clues = std::array<float, 30>;

// What requests leave for later ones.
struct Experience {
    explicit Experience(size_t limit);  // in bytes

    size_t bytes() const { return sizeof *this + texts.bytes() + contexts.bytes(); }

    TextIndex texts;
    ContextTable contexts;
    std::array<Clues, 4> weights;  // for greedy replies and sampled ones; then the same with an Opinion
};

// What a drafter with a model makes of the next token.
struct Opinion {
    Token drawn;
    Odds odds;           // of winning the race, given its random numbers
    float sureness = 0;  // the probability of its likeliest token
};

// Guesses how one reply goes on, with no model: from the matches of its latest tokens, in its own text and in
// earlier ones, and from the odds that the model has given after them. A log-linear model weighs those clues,
// and learns from each guess.
class Guesser {
public:
    struct Guess {
        Token token;
        float chance;
    };

    // What is known of the draw of the next token.
    struct Draw {
        std::optional<uint64_t> key;        // of its random numbers, unless it is greedy
        std::span<const uint64_t> allowed;  // as a Constraint gives them
        std::span<const Token> few;         // all of those, if they are few
        std::optional<Token> forced;        // the longest of them, if the others only begin its text
        const Opinion* opinion = nullptr;
    };

    explicit Guesser(std::span<const Token> prompt);

    // The token after the text and the guesses since restart(). Nothing if it has no clue.
    std::optional<Guess> guess(const Experience& experience, const Draw& draw);
    void restart();

    // Adds a token that was drawn with those odds to the text.
    void learn(Experience& experience, Token token, const Odds& odds);

private:
    struct Option {
        Token token;
        Clues clues{};
        float share = 0;  // of the contexts' odds, in which longer and commoner ones count for more
        float chance = 0;
    };

    struct Position {
        std::vector<Option> options;
        Token guessed;
        size_t kind;  // of weights
    };

    // The end of a text, and where it would go on in the indices.
    struct Tail {
        std::vector<Token> tokens;
        std::array<int, 2> places{};

        std::span<const Token> last(size_t count) const;
        TextIndex::Match follow(const TextIndex& text, int index);  // once for each token
    };

    Option* option_for(Token token, const Draw& draw);  // null if it is not allowed
    void read_contexts(const Experience& experience, const Draw& draw, Clues& common);
    void read_matches(const Experience& experience, const Draw& draw);
    void read_opinion(const Draw& draw, Clues& common);
    void judge(Experience& experience, Token token);

    int prompt_tokens_;
    TextIndex text_;
    ContextTable contexts_;  // of this reply alone
    Tail tail_;
    Tail guessed_tail_;
    std::vector<Option> options_;
    std::vector<Position> guesses_;             // those that have yet to be judged
    std::array<float, 2> streaks_{0.5F, 0.5F};  // how often each index's matches have held of late
    float copying_ = 0.25F;                     // and those in the prompt
};

}  // namespace taruca
