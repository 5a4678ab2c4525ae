#pragma once

#include <span>

#include "base/memory.h"
#include "plan/backend.h"

namespace taruca {

// The reference's keys and values, stored in the cache's number format.
// A page is [position][cache][the keys of each head, then the values of each head].
class PagedCache {
public:
    // One position of a sequence, in one of the plan's caches.
    struct Slot {
        CacheId cache;
        Page page;
        int index;  // in the sequence
    };

    PagedCache(const Plan& plan, const Capacity& capacity);

    // Throws if a head is not a whole number of the type's blocks.
    static uint64_t page_bytes(const Plan& plan, TensorType type);

    void write(Slot slot, std::span<const float> keys, std::span<const float> values);
    void read_key(Slot slot, int head, std::span<float> key) const;
    void read_value(Slot slot, int head, std::span<float> value) const;
    void copy_page(Page from, Page to);

private:
    // The bytes of `count` numbers, from the slot's number `first` on.
    std::span<std::byte> bytes(Slot slot, int64_t first, int64_t count) const;
    void read(Slot slot, int64_t first, std::span<float> head) const;

    const Plan& plan_;
    TensorType type_;
    int pages_;
    uint64_t page_bytes_;
    Table<CacheId, int64_t> starts_;  // in numbers, within a position
    Memory memory_;
};

}  // namespace taruca
