#include "text/grammar/matcher.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace taruca::grammar {
namespace {

// State numbers in transitions_.
constexpr uint32_t unknown = 0;
constexpr uint32_t refused = 1;

// These two are caches, and start afresh when full. Expressions cannot, since a reply's position is one.
constexpr size_t transition_bytes = 8 << 20;
constexpr size_t mask_bytes = 4 << 20;

// Few tokens are longer, and looking further ahead would cost more than visiting those.
constexpr uint8_t max_counted_run = 32;

int width(const Sketch& sketch) {
    return std::popcount(sketch.low) + std::popcount(sketch.high);
}

// Sets or clears the bits of the tokens among `symbols`.
void mark(std::vector<uint64_t>& mask, const SymbolSet& symbols, bool allowed) {
    for (const auto [first, last] : symbols.ranges()) {
        if (last <= last_character) continue;
        const uint32_t begin = std::max(first, token_symbol(0)) - token_symbol(0),
                       end = last - token_symbol(0);
        for (uint32_t word = begin / 64; word <= end / 64; ++word) {
            uint64_t bits = ~uint64_t{0};
            if (word == begin / 64) bits &= ~uint64_t{0} << begin % 64;
            if (word == end / 64) bits &= ~uint64_t{0} >> (63 - end % 64);
            mask[word] = allowed ? mask[word] | bits : mask[word] & ~bits;
        }
    }
}

}  // namespace

Matcher::Matcher(Expressions expressions, const TokenIndex& index, SymbolSet reserved)
    : expressions_(std::move(expressions)), index_(index), reserved_(std::move(reserved)) {}

void Matcher::limit(int64_t work, size_t bytes) {
    max_work_ = work;
    max_bytes_ = bytes;
}

void Matcher::begin_step() {
    if (expressions_.memory() > max_bytes_) throw TooComplex();
    expressions_.budget = Budget(max_work_);
}

Position Matcher::step(Position position, uint8_t byte) {
    if (position.missing > 0) {
        if ((byte & 0xC0) != 0x80) return {};
        --position.missing;
        if (position.length == 0) return position;
        position.bits = position.bits << 6 | (byte & 0x3F);
        return step_inside(position);
    }
    if (byte < 0x80) return {expressions_.after(position.rest, byte)};
    const auto length = static_cast<uint8_t>(std::countl_one(byte));
    if (length < 2 || length > 4) return {};
    return step_inside({position.rest, byte & 0x7FU >> length, static_cast<uint8_t>(length - 1), length});
}

// The bytes so far leave a range of code points open.
Position Matcher::step_inside(Position position) {
    constexpr std::array<Symbol, 5> smallest = {0, 0, 0x80, 0x800, 0x10000};  // less would be overlong
    const Symbol low = position.bits << 6 * position.missing, high = low + (1U << 6 * position.missing) - 1;
    const Symbol first = std::max(low, smallest[position.length]), last = std::min(high, last_character);
    if (first > last) return {};
    bool is_open = false;
    bool is_decided = first == low && last == high;
    for (const Link link : expressions_.links(position.rest)) {
        const SymbolSet& set = expressions_.set(link.set);
        if (link.set < 128 || !set.touches(first, last)) continue;
        is_open = true;
        is_decided = is_decided && set.covers(first, last);
    }
    if (!is_open) return {};
    return is_decided ? Position{expressions_.after(position.rest, first), 0, position.missing} : position;
}

// Reads `bytes` unless there are none, and beside that `token` unless it is no_token.
Matcher::Positions Matcher::advance(const Positions& positions, std::string_view bytes, Token token) {
    begin_step();
    Positions inside;
    std::vector<Expression> rests;
    for (Position position : positions) {
        if (token != no_token && position.missing == 0)
            rests.push_back(expressions_.after(position.rest, token_symbol(token)));
        if (bytes.empty()) continue;
        for (size_t index = 0; index < bytes.size() && position.rest != nothing; ++index)
            position = step(position, bytes[index]);
        if (position.missing > 0) {
            inside.push_back(position);
        } else {
            rests.push_back(position.rest);
        }
    }
    if (const Expression rest = expressions_.choice(std::move(rests)); rest != nothing)
        inside.push_back({rest});
    return inside;
}

Matcher::Positions Matcher::after_token(const Positions& positions, Token token) {
    if (token < 0 || token >= index_.size()) return {};
    const bool is_text = index_.is_text(token) && !reserved_.contains(token_symbol(token));
    Positions next = advance(positions, is_text ? index_.bytes(token) : "", token);
    // A reply that ignores its end token goes on from where it was.
    if (next.empty() && index_.end_tokens().contains(token_symbol(token)) && may_end(positions))
        return positions;
    return next;
}

Matcher::Positions Matcher::after_text(Positions positions, std::string_view text) {
    constexpr size_t bytes_in_a_step = 256;
    for (const auto& [bytes, token] : index_.split(text)) {
        const size_t stride = token == no_token ? bytes_in_a_step : bytes.size();
        for (size_t offset = 0; offset < bytes.size(); offset += stride)
            positions = advance(positions, bytes.substr(offset, stride), token);
    }
    return positions;
}

bool Matcher::may_end(const Positions& positions) const {
    return std::ranges::any_of(positions, [&](Position position) {
        return position.missing == 0 && expressions_.may_end(position.rest);
    });
}

uint32_t Matcher::state_of(Position position) {
    if (position.rest == nothing) return refused;
    const auto [entry, is_new] = state_numbers_.try_emplace(position.key(), states_.size());
    if (is_new) states_.push_back({position});
    return entry->second;
}

// Follows the widest link for as long as links as wide go on. Missing a run costs time, never a token.
Matcher::Run Matcher::find_run(Expression expression) {
    Run run;
    Expression next = nothing;
    for (const Link link : expressions_.links(expression)) {
        if (link.set < 128 || width(expressions_.sketch(link.set)) <= width(run.characters)) continue;
        run.characters = expressions_.sketch(link.set);
        next = link.rest;
    }
    if (width(run.characters) < 10) return {};
    for (; next != nothing && run.length < max_counted_run; ++run.length) {
        if (next == expression) return {run.characters, TokenIndex::irregular - 1};
        expression = std::exchange(next, nothing);
        for (const Link link : expressions_.links(expression)) {
            if (next != expression && run.characters.within(expressions_.sketch(link.set))) next = link.rest;
        }
    }
    return run;
}

Matcher::MatchState Matcher::enter(uint32_t state) {
    if (states_[state].row == 0) {
        expressions_.budget.spend(256);
        const Position position = states_[state].position;
        if (position.missing == 0) states_[state].run = find_run(position.rest);
        states_[state].row = transitions_.size();
        transitions_.resize(transitions_.size() + 256, unknown);
    }
    return states_[state];
}

// Decides the tokens below `parent`. A branch is settled whole once it is refused or fits the state's run,
// and costs nothing more if the mask started that way: full inside a string, empty where the grammar is
// narrow.
template <bool starts_full>
void Matcher::visit(const TokenIndex::Node& parent, uint32_t state, uint64_t* mask) {
    const std::span<const TokenIndex::Node> nodes = index_.nodes();
    const auto flip = [mask, tokens = index_.tokens()](uint32_t first, uint32_t end) {
        for (uint32_t index = first; index < end; ++index) {
            const auto token = static_cast<uint32_t>(tokens[index]);
            mask[token / 64] ^= uint64_t{1} << token % 64;
        }
    };
    const auto [position, row, run] = states_[state].row == 0 ? enter(state) : states_[state];
    for (const TokenIndex::Node& node : nodes.subspan(parent.first_child, parent.child_count)) {
        if (node.longest <= run.length && node.characters.within(run.characters)) {
            if (!starts_full) flip(node.first_token, node.end_token);
            continue;
        }
        uint32_t next = transitions_[row + node.byte];
        if (next == unknown) next = transitions_[row + node.byte] = state_of(step(position, node.byte));
        if (next == refused) {
            if (starts_full) flip(node.first_token, node.end_token);
            continue;
        }
        if (!starts_full)
            flip(node.first_token,
                 node.child_count == 0 ? node.end_token : nodes[node.first_child].first_token);
        if (node.child_count > 0) visit<starts_full>(node, next, mask);
    }
}

const std::vector<uint64_t>& Matcher::mask_at(Position position) {
    // Far from its bound, every place in a string has the same mask.
    position.rest = expressions_.blur(position.rest, index_.longest_token());
    if (const auto known = masks_.find(position.key()); known != masks_.end()) return known->second;
    if (masks_.size() * index_.text_mask().size_bytes() > mask_bytes) masks_.clear();
    if (states_.empty() || transitions_.size() * sizeof(uint32_t) > transition_bytes) {
        states_.assign(2, {});
        state_numbers_.clear();
        transitions_.assign(1, unknown);
    }

    const uint32_t state = state_of(position);
    const Run run = enter(state).run;
    std::vector<uint64_t> mask(index_.text_mask().size());
    if (run.length > 4 && run.characters.has(' ') && width(run.characters) > 40) {
        std::ranges::copy(index_.text_mask(), mask.begin());
        visit<true>(index_.nodes()[0], state, mask.data());
    } else {
        visit<false>(index_.nodes()[0], state, mask.data());
    }
    mark(mask, reserved_, false);
    if (position.missing == 0) {
        for (const Link link : expressions_.links(position.rest))
            mark(mask, expressions_.set(link.set), true);
        if (expressions_.may_end(position.rest)) mark(mask, index_.end_tokens(), true);
    }
    if (std::ranges::all_of(mask, [](uint64_t word) { return word == 0; })) mask.clear();
    return masks_[position.key()] = std::move(mask);
}

std::span<const uint64_t> Matcher::mask(const Positions& positions) {
    begin_step();
    if (positions.size() == 1) return mask_at(positions[0]);
    joined_.clear();
    for (const Position position : positions) {
        const std::vector<uint64_t>& part = mask_at(position);
        joined_.resize(std::max(joined_.size(), part.size()));
        for (size_t word = 0; word < part.size(); ++word) joined_[word] |= part[word];
    }
    return joined_;
}

size_t Matcher::memory() const {
    return expressions_.memory() + states_.size() * (sizeof(MatchState) + 40) +
           transitions_.size() * sizeof(uint32_t) + masks_.size() * index_.text_mask().size_bytes();
}

}  // namespace taruca::grammar
