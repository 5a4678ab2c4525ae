#include "engine/speculative/text_index.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace taruca {
namespace {

constexpr std::array run_lengths{1, 2, 3, 5, 10};
constexpr size_t places_for_a_token = 8;
constexpr size_t min_indexed_tokens = 512;

// Of the runs that end the text. A collision only loses a draft.
template <class Visit>
void for_each_run(std::span<const Token> text, size_t places, const Visit& visit) {
    uint64_t hash = 0;
    int hashed = 0;
    for (const int length : run_lengths) {
        if (length > std::ssize(text)) return;
        while (hashed < length)
            hash = (std::rotl(hash, 23) + text[text.size() - ++hashed] + 1) * 0x9E3779B97F4A7C15U;
        visit((hash >> 32) * places >> 32);
    }
}

}  // namespace

void TextIndex::append(std::span<const Token> tokens) {
    tokens = tokens.last(std::min(tokens.size(), limit_));
    int indexed = size();
    if (tokens_.size() + tokens.size() > limit_) {
        tokens_.erase(tokens_.begin(),
                      tokens_.end() - std::min(tokens_.size(), (limit_ - tokens.size()) / 2));
        indexed = 0;
    }
    if (const size_t wanted = tokens_.size() + tokens.size(); wanted > tokens_.capacity()) {
        tokens_.reserve(std::min(std::max(2 * wanted, min_indexed_tokens), limit_));
        indexed = 0;
    }
    if (indexed == 0) places_.assign(tokens_.capacity() * places_for_a_token, 0);
    tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
    for (; indexed < size(); ++indexed) remember(indexed);
}

TextIndex::Match TextIndex::find(std::span<const Token> context, int likely) const {
    Match best;
    const auto consider = [&](int place) {
        if (place >= size()) return;
        const int max = std::min({place, longest_match, static_cast<int>(context.size())});
        int length = 0;
        while (length < max && tokens_[place - 1 - length] == context[context.size() - 1 - length]) ++length;
        if (length > best.length) best = {place, length};
    };
    consider(likely);
    if (!places_.empty()) for_each_run(context, places_.size(), [&](size_t run) { consider(places_[run]); });
    return best;
}

void TextIndex::remember(int place) {
    for_each_run(std::span(tokens_).first(place), places_.size(), [&](size_t run) { places_[run] = place; });
}

}  // namespace taruca
