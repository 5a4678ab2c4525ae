#include "text/tokenizer/word_pieces.h"

#include <algorithm>

#include "base/error.h"

namespace taruca {
namespace {

constexpr int64_t usual_longest_word = 100;
constexpr int64_t longest_word_limit = 1000;  // the search is cubic in a word's length at worst

bool starts_character(char byte) {
    return (byte & 0xC0) != 0x80;
}

}  // namespace

WordPieces::WordPieces(const Settings& settings, const Vocabulary& vocabulary, Token unknown)
    : vocabulary_(vocabulary),
      unknown_(unknown),
      longest_word_(settings.integer("taruca.tokenizer.longest_word", usual_longest_word)) {
    if (unknown == no_token) fail("the model's WordPiece tokenizer has no unknown token, which it needs");
    if (longest_word_ > longest_word_limit)
        fail("the tokenizer takes words of {} characters, but the limit is {}", longest_word_,
             longest_word_limit);
}

void WordPieces::encode(std::string_view word, std::vector<Token>& tokens) const {
    if (std::ssize(word) > 4 * longest_word_ || std::ranges::count_if(word, starts_character) > longest_word_)
        return tokens.push_back(unknown_);
    const std::string marked = std::string(space_mark).append(word);
    const size_t count_before = tokens.size();
    for (std::string_view rest = marked; !rest.empty();) {
        // The mark belongs to the first token. A later one is the text's own, and must not pass for a start.
        const bool is_first = rest.size() == marked.size();
        const size_t shortest = is_first ? space_mark.size() + 1 : 1;
        size_t length = !is_first && rest.starts_with(space_mark) ? space_mark.size() : rest.size();
        Token token = no_token;
        for (; length >= shortest; --length) {
            if (length < rest.size() && !starts_character(rest[length])) continue;
            token = vocabulary_.find(rest.substr(0, length));
            if (token != no_token && vocabulary_.type(token) == TokenType::normal) break;
        }
        if (length < shortest) {
            tokens.resize(count_before);
            return tokens.push_back(unknown_);
        }
        tokens.push_back(token);
        rest.remove_prefix(length);
    }
}

}  // namespace taruca
