#pragma once

#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.h"

namespace taruca {

// WordPiece: a word is cut from the left, each time at its longest token. If that fails anywhere, the whole
// word is unknown. As in GGUF, a token that starts a word is spelled with ▁, and the others without ##.
class WordPieces {
public:
    WordPieces(const Settings& settings, const Vocabulary& vocabulary, Token unknown);

    void encode(std::string_view word, std::vector<Token>& tokens) const;  // appends

private:
    const Vocabulary& vocabulary_;
    Token unknown_;
    int64_t longest_word_;  // in characters
};

}  // namespace taruca
