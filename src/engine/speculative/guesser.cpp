#include "engine/speculative/guesser.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/sampling/race.h"

namespace taruca {
namespace {

constexpr float learning_rate = 0.004F;
constexpr size_t own_table_bytes = 32 << 10;
constexpr float draws_for_half_trust = 1.5F;
constexpr float streak_memory = 16;  // tokens

struct Context {
    size_t length;
    bool is_own;  // it is sought in this reply's table
};
// The most telling first.
constexpr std::array<Context, 5> contexts{{{3, false}, {2, true}, {2, false}, {1, true}, {1, false}}};

// Indices into Clues.
struct Clue {
    static constexpr int always = 0;
    static constexpr int mixed_share = 1;  // of all the contexts' odds
    static constexpr int luck = 2;         // in the race
    static constexpr int luck_by_share = 3;
    static constexpr int is_forced = 4;
    // For each context.
    static constexpr int share = 5;
    static constexpr int trust = share + contexts.size();
    // For a match in this reply's text, and one in earlier texts.
    static constexpr int match = trust + contexts.size();
    static constexpr int match_length = match + 2;
    static constexpr int streak = match_length + 2;
    static constexpr int streak_by_length = streak + 2;
    static constexpr int copying = streak_by_length + 2;  // for a match in the prompt
    // For an Opinion.
    static constexpr int drawn = copying + 1;
    static constexpr int favour = drawn + 1;
    static constexpr int favour_by_sureness = favour + 1;
    static constexpr int favour_by_depth = favour + 2;
    static constexpr int sureness = favour + 3;
    static constexpr int depth = sureness + 1;  // in the draft
};
static_assert(Clue::depth + 1 == Clues().size());

// Fitted to 32,000 tokens of SmolLM2-360M's prose and code, and to edits of them, but for `is_forced`.
// The last two are fitted to 8,000 tokens of SmolLM2-135M's, with a head from bench/train_eagle.py.
// clang-format off
constexpr std::array<Clues, 4> first_weights{{
    {-2.28F, 0.67F, 0, 0, 3,
     0.40F, -0.53F, 1.61F, 1.84F, 0.68F,
     -0.02F, -0.49F, -0.03F, 0.61F, -0.70F,
     0.79F, 0.40F, 0.57F, 0.86F, 0.85F, 0.61F, -0.61F, -0.15F, 3.35F},
    {-2.48F, 0.97F, 0.43F, -0.37F, 3,
     0.01F, 0.40F, 1.01F, 2.66F, 1.49F,
     1.01F, -0.15F, 0.07F, 0.01F, -1.04F,
     0.63F, 0.18F, 0.60F, 0.60F, 0.82F, 0.11F, -0.25F, 0.10F, 3.58F},
    {-3.58F, 0.71F, 0, 0, 3,
     0.59F, 0.16F, 0.36F, 1.79F, -0.83F,
     -0.01F, 0.14F, 0.16F, -0.21F, -0.21F,
     1.22F, -0.12F, 0.64F, 0.71F, 1.58F, 0.51F, -0.81F, -0.06F, 2.89F,
     0.39F, 2.37F, 2.53F, -0.96F, 1.26F, 0.63F},
    {-3.28F, 0.50F, -0.14F, 0.36F, 3,
     0.03F, 1.22F, 0.69F, 1.94F, -0.72F,
     0.24F, 0.29F, -0.17F, -0.21F, -0.33F,
     0.60F, 0.05F, 0.89F, 0.26F, 0.95F, 0.23F, -0.05F, 0.43F, 3.22F,
     -0.08F, 2.81F, 0.75F, 0, 1.18F, 0.02F},
}};
// clang-format on

bool allows(std::span<const uint64_t> allowed, Token token) {
    const auto word = static_cast<size_t>(token / 64);
    return allowed.empty() || (word < allowed.size() && (allowed[word] >> token % 64 & 1) != 0);
}

}  // namespace

Experience::Experience(size_t limit)
    : texts(limit / 3 / TextIndex::bytes_for_a_token),
      contexts(limit / 3 * 2 - sizeof *this),
      weights(first_weights) {}

std::span<const Token> Guesser::Tail::last(size_t count) const {
    return std::span(tokens).last(std::min(count, tokens.size()));
}

TextIndex::Match Guesser::Tail::follow(const TextIndex& text, int index) {
    const TextIndex::Match match = text.find(tokens, places[index]);
    places[index] = match.place + 1;
    return match;
}

Guesser::Guesser(std::span<const Token> prompt)
    : prompt_tokens_(static_cast<int>(prompt.size())),
      text_(std::numeric_limits<int>::max()),
      contexts_(own_table_bytes) {
    text_.append(prompt);
    const auto end = prompt.last(std::min<size_t>(prompt.size(), TextIndex::longest_match));
    tail_.tokens.assign(end.begin(), end.end());
}

void Guesser::restart() {
    guesses_.clear();
    guessed_tail_ = tail_;
}

Guesser::Option* Guesser::option_for(Token token, const Draw& draw) {
    if (!allows(draw.allowed, token)) return nullptr;
    const auto known = std::ranges::find(options_, token, &Option::token);
    return known != options_.end() ? &*known : &options_.emplace_back(Option{token});
}

void Guesser::read_contexts(const Experience& experience, const Draw& draw, Clues& common) {
    float unexplained = 1;
    for (size_t index = 0; index < contexts.size(); ++index) {
        const ContextTable& table = contexts[index].is_own ? contexts_ : experience.contexts;
        const ContextTable::Entry* entry = table.find(guessed_tail_.last(contexts[index].length));
        if (entry == nullptr) continue;
        const float trust = common[Clue::trust + index] =
            entry->count / (entry->count + draws_for_half_trust);
        for (int place = 0; place < Odds::size; ++place) {
            const float share = entry->odds.shares[place];
            Option* option = share > 0 ? option_for(entry->odds.tokens[place], draw) : nullptr;
            if (option == nullptr) continue;
            option->clues[Clue::share + index] = trust * std::sqrt(share);
            option->share += unexplained * trust * share;
        }
        unexplained *= 1 - trust;
    }
    for (Option& option : options_) option.share /= 1.05F - unexplained;
}

void Guesser::read_matches(const Experience& experience, const Draw& draw) {
    for (int index = 0; index < 2; ++index) {
        const TextIndex& text = index == 0 ? text_ : experience.texts;
        const TextIndex::Match match = guessed_tail_.follow(text, index);
        Option* option = match.length > 0 ? option_for(text.at(match.place), draw) : nullptr;
        if (option == nullptr) continue;
        const float length = std::log(static_cast<float>(match.length));
        const float streak = 2 * streaks_[index] - 1;
        option->clues[Clue::match + index] = 1;
        option->clues[Clue::match_length + index] = length;
        option->clues[Clue::streak + index] = streak;
        option->clues[Clue::streak_by_length + index] = streak * length / 2;
        if (index == 0 && match.place < prompt_tokens_) option->clues[Clue::copying] = 2 * copying_;
    }
}

void Guesser::read_opinion(const Draw& draw, Clues& common) {
    constexpr float slight_share = 0.005F;
    const auto& [drawn, odds, sureness] = *draw.opinion;
    const float depth = common[Clue::depth] = 1 - 1 / static_cast<float>(guesses_.size() + 1);
    common[Clue::sureness] = sureness;
    if (Option* option = option_for(drawn, draw)) option->clues[Clue::drawn] = 1;
    for (int place = 0; place < Odds::size; ++place) {
        Option* option = odds.shares[place] > 0 ? option_for(odds.tokens[place], draw) : nullptr;
        if (option == nullptr) continue;
        const float favour = option->clues[Clue::favour] = std::log1p(odds.shares[place] / slight_share) / 4;
        option->clues[Clue::favour_by_sureness] = favour * sureness;
        option->clues[Clue::favour_by_depth] = favour * depth;
    }
}

std::optional<Guesser::Guess> Guesser::guess(const Experience& experience, const Draw& draw) {
    options_.clear();
    Clues common{};
    common[Clue::always] = 1;
    read_contexts(experience, draw, common);
    read_matches(experience, draw);
    if (draw.opinion != nullptr) read_opinion(draw, common);
    for (const Token token : draw.few)
        option_for(token, draw)->clues[Clue::is_forced] = token == draw.forced ? 1 : 0;
    if (options_.empty()) return std::nullopt;

    const size_t kind = (draw.key ? 1 : 0) + (draw.opinion != nullptr ? 2 : 0);
    const Clues& weights = experience.weights[kind];
    float total = draw.few.empty() ? 1 : 0;  // for all other tokens
    for (Option& option : options_) {
        Clues& clues = option.clues;
        clues[Clue::mixed_share] = std::log(option.share + 0.01F) / 2 + 1;
        if (draw.key) {
            clues[Clue::luck] = -std::log(static_cast<float>(arrival_time(*draw.key, option.token)) + 0.02F);
            clues[Clue::luck_by_share] = clues[Clue::luck] * option.share;
        }
        float score = 0;
        for (size_t index = 0; index < clues.size(); ++index) {
            clues[index] += common[index];
            score += weights[index] * clues[index];
        }
        total += option.chance = std::exp(std::clamp(score, -30.0F, 30.0F));
    }
    for (Option& option : options_) option.chance /= total;
    const Option& best = *std::ranges::max_element(options_, {}, &Option::chance);
    guessed_tail_.tokens.push_back(best.token);
    guesses_.push_back({options_, best.token, kind});
    return Guess{best.token, best.chance};
}

// A step of gradient descent on the guess for this token, if there was one.
void Guesser::judge(Experience& experience, Token token) {
    if (guesses_.empty()) return;
    const Position& position = guesses_.front();
    Clues& weights = experience.weights[position.kind];
    for (const Option& option : position.options) {
        const float step = learning_rate * ((option.token == token ? 1.0F : 0.0F) - option.chance);
        for (size_t index = 0; index < weights.size(); ++index) weights[index] += step * option.clues[index];
    }
    guesses_.erase(guesses_.begin(), position.guessed == token ? guesses_.begin() + 1 : guesses_.end());
}

void Guesser::learn(Experience& experience, Token token, const Odds& odds) {
    judge(experience, token);
    for (int index = 0; index < 2; ++index) {
        const TextIndex& text = index == 0 ? text_ : experience.texts;
        const TextIndex::Match match = tail_.follow(text, index);
        const bool held = match.length > 0 && text.at(match.place) == token;
        streaks_[index] += ((held ? 1.0F : 0.0F) - streaks_[index]) / streak_memory;
        if (index == 0)
            copying_ += ((held && match.place < prompt_tokens_ ? 1.0F : 0.0F) - copying_) / streak_memory;
    }
    for (const auto [length, is_own] : contexts)
        (is_own ? contexts_ : experience.contexts).add(tail_.last(length), odds);
    text_.append({&token, 1});
    if (std::ssize(tail_.tokens) == TextIndex::longest_match) tail_.tokens.erase(tail_.tokens.begin());
    tail_.tokens.push_back(token);
}

}  // namespace taruca
