#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/sampling/odds.h"

namespace taruca {

// For each of the short contexts that it has met, the mean of the odds that followed.
class ContextTable {
public:
    struct Entry {
        uint32_t hash = 0;
        float count = 0;  // of the draws in the mean
        Odds odds;
    };

    // It grows to at most so many bytes, after which rare contexts give way to new ones.
    explicit ContextTable(size_t limit) : max_entries_(limit / sizeof(Entry)) {}

    void add(std::span<const Token> context, const Odds& odds);
    const Entry* find(std::span<const Token> context) const;  // null if it is unknown

    size_t bytes() const { return entries_.size() * sizeof(Entry); }

private:
    Entry& place_for(uint32_t hash);
    size_t first_place(uint32_t hash) const;

    size_t max_entries_;
    size_t added_ = 0;  // contexts
    std::vector<Entry> entries_;
};

}  // namespace taruca
