#include "text/tokenizer/unigram.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/utf8.h"

namespace taruca {
namespace {

constexpr double unknown_penalty = 10;   // SentencePiece's, below the worst token's score
constexpr size_t max_token_bytes = 256;  // bounds the work at each place in a text

// The best way to reach a place in the piece.
struct Path {
    double score = 0;
    uint32_t length = 0;  // of its last token; 0 until there is a way
    Token token = no_token;
};

}  // namespace

Unigram::Unigram(const Settings& settings, const Vocabulary& vocabulary, Token unknown)
    : vocabulary_(vocabulary), unknown_(unknown), scores_(settings.numbers("tokenizer.ggml.scores")) {
    if (std::ssize(scores_) != vocabulary.size())
        fail("tokenizer.ggml.scores has {} entries, but there are {} tokens", scores_.size(),
             vocabulary.size());
    for (Token token = 0; token < vocabulary.size(); ++token) {
        if (!is_plain(token)) continue;
        unknown_score_ = std::min(unknown_score_, scores_[token]);
        longest_ = std::max(longest_, vocabulary.spelling(token).size());
    }
    unknown_score_ -= unknown_penalty;
    if (longest_ > max_token_bytes)
        fail("the tokenizer has a token of {} bytes, but Unigram's limit is {}", longest_, max_token_bytes);
}

bool Unigram::is_plain(Token token) const {
    return token != no_token && vocabulary_.type(token) == TokenType::normal;
}

void Unigram::fall_back(std::string_view text, std::vector<Token>& tokens) const {
    const size_t count_before = tokens.size();
    for (const uint8_t byte : text) {
        const Token token = vocabulary_.find(fmt::format("<0x{:02X}>", byte));
        if (token == no_token || vocabulary_.type(token) != TokenType::byte) {
            tokens.resize(count_before);
            if (unknown_ != no_token) tokens.push_back(unknown_);
            return;
        }
        tokens.push_back(token);
    }
}

void Unigram::encode(std::string_view piece, std::vector<Token>& tokens) const {
    const auto after = [&](size_t place) { return place + decode_utf8(piece.substr(place)).length; };
    std::vector<Path> best(piece.size() + 1);
    for (size_t begin = 0; begin < piece.size(); begin = after(begin)) {
        const auto offer = [&](size_t end, Token token, double gain) {
            const double score = best[begin].score + gain;
            if (best[end].length == 0 || score > best[end].score)
                best[end] = {score, static_cast<uint32_t>(end - begin), token};
        };
        if (!is_plain(vocabulary_.find(piece.substr(begin, after(begin) - begin))))
            offer(after(begin), no_token, unknown_score_);
        for (size_t end = begin; end < piece.size() && after(end) - begin <= longest_;) {
            end = after(end);
            const Token token = vocabulary_.find(piece.substr(begin, end - begin));
            if (is_plain(token)) offer(end, token, scores_[token]);
        }
    }

    std::vector<size_t> ends;  // of the best path's tokens and runs of unknown characters, last first
    for (size_t end = piece.size(); end > 0; end -= best[end].length) {
        const bool continues_run =
            !ends.empty() && best[end].token == no_token && best[ends.back()].token == no_token;
        if (!continues_run) ends.push_back(end);
    }
    size_t begin = 0;
    for (const size_t end : std::views::reverse(ends)) {
        if (best[end].token == no_token) {
            fall_back(piece.substr(begin, end - begin), tokens);
        } else {
            tokens.push_back(best[end].token);
        }
        begin = end;
    }
}

}  // namespace taruca
