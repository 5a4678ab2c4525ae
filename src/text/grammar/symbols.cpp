#include "text/grammar/symbols.h"

#include <algorithm>

namespace taruca::grammar {

SymbolSet::SymbolSet(std::vector<Range> ranges) {
    std::ranges::sort(ranges, {}, &Range::first);
    for (const Range& range : ranges) {
        if (!ranges_.empty() && range.first <= ranges_.back().last + 1) {
            ranges_.back().last = std::max(ranges_.back().last, range.last);
        } else {
            ranges_.push_back(range);
        }
    }
}

SymbolSet SymbolSet::of(std::string_view ascii) {
    std::vector<Range> ranges;
    for (const unsigned char character : ascii) ranges.push_back({character, character});
    return SymbolSet(std::move(ranges));
}

SymbolSet SymbolSet::characters() {
    SymbolSet all;
    all.ranges_ = {{0, 0xD7FF}, {0xE000, last_character}};
    return all;
}

bool SymbolSet::touches(Symbol first, Symbol last) const {
    const auto range = std::ranges::lower_bound(ranges_, first, {}, &Range::last);
    return range != ranges_.end() && range->first <= last;
}

bool SymbolSet::covers(Symbol first, Symbol last) const {
    const auto range = std::ranges::lower_bound(ranges_, last, {}, &Range::last);
    return range != ranges_.end() && range->first <= first;
}

SymbolSet SymbolSet::operator|(const SymbolSet& other) const {
    std::vector<Range> both = ranges_;
    both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
    return SymbolSet(std::move(both));
}

SymbolSet SymbolSet::operator&(const SymbolSet& other) const {
    SymbolSet common;
    auto ours = ranges_.begin(), theirs = other.ranges_.begin();
    while (ours != ranges_.end() && theirs != other.ranges_.end()) {
        const Range range{std::max(ours->first, theirs->first), std::min(ours->last, theirs->last)};
        if (range.first <= range.last) common.ranges_.push_back(range);
        ++(ours->last < theirs->last ? ours : theirs);
    }
    return common;
}

SymbolSet SymbolSet::operator-(const SymbolSet& other) const {
    SymbolSet gaps;
    Symbol next = 0;
    for (const Range& range : other.ranges_) {
        if (range.first > next) gaps.ranges_.push_back({next, range.first - 1});
        next = range.last + 1;
    }
    gaps.ranges_.push_back({next, UINT32_MAX});
    return *this & gaps;
}

Sketch sketch_of(const SymbolSet& set) {
    Sketch sketch;
    for (const auto [first, last] : set.ranges()) {
        if (first >= 128) break;
        for (Symbol character = std::max(first, 1U); character <= std::min(last, 127U); ++character)
            sketch.add(character);
    }
    if (set.covers(128, 0xD7FF) && set.covers(0xE000, last_character)) sketch.add(128);
    return sketch;
}

}  // namespace taruca::grammar
