#pragma once

#include <span>
#include <vector>

#include "base/token.h"

namespace taruca {

// A text, and the latest place of each short run of its tokens.
class TextIndex {
public:
    static constexpr int longest_match = 32;
    static constexpr size_t bytes_for_a_token = 36;  // of the limit

    // The last `length` tokens of a context also come before `place`.
    struct Match {
        int place = 0;
        int length = 0;
    };

    // A text that outgrows the limit loses its older half.
    explicit TextIndex(size_t limit) : limit_(limit) {}

    void append(std::span<const Token> tokens);

    // The longest match that it knows of. `likely` is any place to try first, and wins a tie.
    Match find(std::span<const Token> context, int likely) const;

    Token at(int place) const { return tokens_[place]; }
    int size() const { return static_cast<int>(tokens_.size()); }
    size_t bytes() const { return tokens_.capacity() * sizeof(Token) + places_.size() * sizeof(int); }

private:
    void remember(int place);

    size_t limit_;
    std::vector<Token> tokens_;
    std::vector<int> places_;  // by a run's hash, the index of the token after it
};

}  // namespace taruca
