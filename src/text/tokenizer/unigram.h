#pragma once

#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.h"

namespace taruca {

// SentencePiece's Unigram model: of all ways to cut a piece into tokens, the one whose scores sum highest.
// A run of characters that no token holds becomes byte tokens, or else one unknown token.
class Unigram {
public:
    Unigram(const Settings& settings, const Vocabulary& vocabulary, Token unknown);

    void encode(std::string_view piece, std::vector<Token>& tokens) const;  // appends, in O(n) time

private:
    bool is_plain(Token token) const;
    void fall_back(std::string_view text, std::vector<Token>& tokens) const;

    const Vocabulary& vocabulary_;
    Token unknown_;
    std::vector<double> scores_;
    double unknown_score_ = 0;
    size_t longest_ = 0;  // bytes in a token
};

}  // namespace taruca
