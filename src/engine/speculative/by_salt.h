#pragma once

#include <list>
#include <string>

#include "engine/generation.h"

namespace taruca {

// What a drafter keeps from one request for the next. As in the prompt cache, only requests with the same
// salt share it, or their speed and their counts of drafts would tell of others' texts.
//
// A server starts each salt with its API key's digest. One key's salts crowd out each other before any other
// key's.
template <class Item>
class BySalt {
public:
    static constexpr size_t max_salts = 256;
    static constexpr size_t max_salts_of_a_key = 64;
    static constexpr size_t max_salt_bytes = 4096;
    static constexpr size_t key_bytes = 32;

    // Valid until the next call. One that is new is made from the arguments.
    Item& of(const Generation& generation, const auto&... arguments) {
        // A request that may keep nothing has one of its own, as has one whose salt is too long to keep.
        const bool shares = generation.use_cache && generation.cache_salt.size() <= max_salt_bytes;
        const std::optional<RequestId> owner = shares ? std::nullopt : std::optional(generation.id());
        const auto salt =
            std::string_view(generation.cache_salt).substr(0, shares ? max_salt_bytes : key_bytes);
        const auto found = std::ranges::find_if(
            entries_, [&](const Entry& entry) { return entry.owner == owner && entry.salt == salt; });
        if (found != entries_.end()) {
            entries_.splice(entries_.begin(), entries_, found);
        } else {
            entries_.push_front({std::string(salt), owner, Item(arguments...)});
            trim(max_salts_of_a_key, max_salts, [](const Entry&) { return size_t{1}; });
        }
        return entries_.front().item;
    }

    void forget(RequestId id) {
        entries_.remove_if([&](const Entry& entry) { return entry.owner == id; });
    }

    // After the latest has grown. The limits are in bytes.
    void shrink_to(size_t for_a_key, size_t for_all) {
        trim(for_a_key, for_all, [](const Entry& entry) { return entry.salt.size() + entry.item.bytes(); });
    }

private:
    struct Entry {
        std::string salt;
        std::optional<RequestId> owner;
        Item item;

        std::string_view key() const { return std::string_view(salt).substr(0, key_bytes); }
    };

    // Drops those that have gone longest unused, but never the latest: first of its key, and then of any.
    void trim(size_t for_a_key, size_t for_all, const auto& size_of) {
        size_t own = 0;
        size_t all = 0;
        entries_.remove_if([&](const Entry& entry) {
            const bool is_latest = &entry == &entries_.front();
            if (entry.key() == entries_.front().key()) {
                own += size_of(entry);
                if (own > for_a_key && !is_latest) return true;
            }
            all += size_of(entry);
            return all > for_all && !is_latest;
        });
    }

    std::list<Entry> entries_;  // the latest first
};

}  // namespace taruca
