#pragma once

#include <compare>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace taruca::grammar {

// What a grammar reads: a Unicode code point or, past those, a whole token.
using Symbol = uint32_t;

constexpr Symbol last_character = 0x10FFFF;

constexpr Symbol token_symbol(Token token) {
    return last_character + 1 + token;
}

// No text holds surrogates, so while a pattern becomes an automaton they can stand for its assertions.
constexpr Symbol text_start = 0xD800;
constexpr Symbol text_end = 0xD801;
constexpr Symbol match_found = 0xD802;  // whatever follows, the pattern has matched

class SymbolSet {
public:
    struct Range {
        Symbol first, last;
        auto operator<=>(const Range&) const = default;
    };

    SymbolSet() = default;
    SymbolSet(Symbol first, Symbol last) : ranges_{{first, last}} {}
    explicit SymbolSet(Symbol only) : SymbolSet(only, only) {}
    explicit SymbolSet(std::vector<Range> ranges);  // in any order

    static SymbolSet of(std::string_view ascii);
    static SymbolSet characters();  // every code point but the surrogates

    const std::vector<Range>& ranges() const { return ranges_; }
    bool empty() const { return ranges_.empty(); }
    bool contains(Symbol symbol) const { return touches(symbol, symbol); }
    bool touches(Symbol first, Symbol last) const;
    bool covers(Symbol first, Symbol last) const;

    SymbolSet operator|(const SymbolSet& other) const;
    SymbolSet operator&(const SymbolSet& other) const;
    SymbolSet operator-(const SymbolSet& other) const;
    auto operator<=>(const SymbolSet&) const = default;

private:
    std::vector<Range> ranges_;  // in order, with gaps between them
};

// A rough set of characters, for quick subset tests: bit n for ASCII character n, but bit 0 for all beyond
// ASCII.
struct Sketch {
    uint64_t low = 0, high = 0;

    void add(Symbol character) {
        if (character >= 128) character = 0;
        (character < 64 ? low : high) |= uint64_t{1} << character % 64;
    }
    bool has(uint8_t ascii) const { return ((ascii < 64 ? low : high) >> ascii % 64 & 1) != 0; }
    bool within(const Sketch& other) const { return ((low & ~other.low) | (high & ~other.high)) == 0; }
};

// Holds nothing that `set` lacks.
Sketch sketch_of(const SymbolSet& set);

}  // namespace taruca::grammar
