#include "engine/speculative/context_table.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace taruca {
namespace {

constexpr size_t ways = 4;  // places that a context may have
constexpr size_t min_entries = 256;
// Beyond this, a mean forgets its oldest draws.
constexpr float max_count = 64;

uint32_t hash_of(std::span<const Token> context) {
    uint64_t hash = 0;
    for (const Token token : context) hash = (std::rotl(hash, 23) + token + 1) * 0x9E3779B97F4A7C15U;
    return static_cast<uint32_t>(hash >> 32);
}

}  // namespace

void ContextTable::add(std::span<const Token> context, const Odds& odds) {
    if (2 * added_ >= entries_.size() && entries_.size() < max_entries_) {
        const size_t size = std::min(std::max(2 * entries_.size(), min_entries), max_entries_);
        for (const Entry& entry : std::exchange(entries_, std::vector<Entry>(size))) {
            if (entry.count > 0) place_for(entry.hash) = entry;
        }
    }
    if (entries_.size() < ways) return;
    const uint32_t hash = hash_of(context);
    Entry& entry = place_for(hash);
    if (entry.hash != hash) {
        entry = {hash};
        ++added_;
    }
    entry.count = std::min(entry.count + 1, max_count);
    for (float& share : entry.odds.shares) share *= 1 - 1 / entry.count;
    for (int index = 0; index < Odds::size; ++index)
        entry.odds.add(odds.tokens[index], odds.shares[index] / entry.count);
}

const ContextTable::Entry* ContextTable::find(std::span<const Token> context) const {
    if (entries_.size() < ways) return nullptr;
    const uint32_t hash = hash_of(context);
    const auto places = std::span(entries_).subspan(first_place(hash), ways);
    const auto found = std::ranges::find(places, hash, &Entry::hash);
    return found != places.end() && found->count > 0 ? &*found : nullptr;
}

// Its own, or else that of the rarest context. The others then age, so that none stays for ever.
ContextTable::Entry& ContextTable::place_for(uint32_t hash) {
    const auto places = std::span(entries_).subspan(first_place(hash), ways);
    if (const auto own = std::ranges::find(places, hash, &Entry::hash); own != places.end()) return *own;
    Entry& rarest = *std::ranges::min_element(places, {}, &Entry::count);
    if (rarest.count > 0) {
        for (Entry& entry : places) entry.count *= 0.95F;
    }
    return rarest;
}

size_t ContextTable::first_place(uint32_t hash) const {
    return (uint64_t{hash} * (entries_.size() / ways) >> 32) * ways;
}

}  // namespace taruca
