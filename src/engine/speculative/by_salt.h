#pragma once

#include <list>
#include <string>

#include "engine/generation.h"

namespace taruca {

// What a drafter keeps from one request for the next. As in the prompt cache, only requests with the same
// salt share it, or their speed and their counts of drafts would tell of others' texts.
template <class Item>
class BySalt {
public:
    static constexpr size_t max_salts = 256;
    static constexpr size_t max_salt_bytes = 4096 + 32;  // a client's own, and its key's digest

    // Valid until the next call. One that is new is made from the arguments.
    Item& of(const Generation& generation, const auto&... arguments) {
        // A request that may keep nothing has one of its own, as has one whose salt is too long to keep.
        const bool shares = generation.use_cache && generation.cache_salt.size() <= max_salt_bytes;
        const std::optional<RequestId> owner = shares ? std::nullopt : std::optional(generation.id());
        const std::string_view salt = shares ? std::string_view(generation.cache_salt) : std::string_view();
        const auto found = std::ranges::find_if(
            entries_, [&](const Entry& entry) { return entry.owner == owner && entry.salt == salt; });
        if (found != entries_.end()) {
            entries_.splice(entries_.begin(), entries_, found);
        } else {
            entries_.push_front({std::string(salt), owner, Item(arguments...)});
            if (entries_.size() > max_salts) entries_.pop_back();
        }
        return entries_.front().item;
    }

    void forget(RequestId id) {
        entries_.remove_if([&](const Entry& entry) { return entry.owner == id; });
    }

    // Drops those that have gone longest unused, but never the latest, until the rest fit.
    void shrink_to(size_t limit) {
        size_t bytes = 0;
        entries_.remove_if([&](const Entry& entry) {
            bytes += entry.salt.size() + entry.item.bytes();
            return bytes > limit && &entry != &entries_.front();
        });
    }

private:
    struct Entry {
        std::string salt;
        std::optional<RequestId> owner;
        Item item;
    };

    std::list<Entry> entries_;  // the latest first
};

}  // namespace taruca
