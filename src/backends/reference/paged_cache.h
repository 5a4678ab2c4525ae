#pragma once

#include <span>

#include "backends/host_pages.h"

namespace taruca::reference {

// Keys and values, stored in the cache's number format, and recurrent states.
// A page of the first is [position][cache][the keys of each head, then the values of each head].
class PagedCache {
public:
    // One entry of a sequence, in one of the plan's caches.
    struct Slot {
        CacheId cache;
        Page page;
        int index;  // among the entries
    };

    PagedCache(const Plan& plan, TensorType type, const HostPages& pages);

    // Throws if a head is not a whole number of the type's blocks.
    static ByKind<uint64_t> page_bytes(const Plan& plan, TensorType type);

    void write(Slot slot, std::span<const float> keys, std::span<const float> values) const;
    std::vector<float> key(Slot slot, int head) const;
    std::vector<float> value(Slot slot, int head) const;

    std::span<float> state(StateId state, Page page) const;

private:
    // The bytes of `count` numbers, from the slot's number `first` on.
    std::span<std::byte> bytes(Slot slot, int64_t first, int64_t count) const;
    std::vector<float> read(Slot slot, int64_t first, int count, int mixed_size) const;

    const Plan& plan_;
    TensorType type_;
    const HostPages& pages_;
    Table<CacheId, int64_t> starts_;  // in bytes, within a position
    Table<StateId, int64_t> state_starts_;
};

}  // namespace taruca::reference
