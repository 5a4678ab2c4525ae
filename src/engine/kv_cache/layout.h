#pragma once

#include <algorithm>
#include <limits>
#include <optional>

#include "plan/backend.h"

namespace taruca {

// What an executor's pages are like, and how many there are. A kind that the model lacks has none.
struct PageLayout {
    Capacity capacity;
    Paging paging;
    ByKind<uint64_t> bytes;
    std::optional<ByKind<int>> spare;  // see PagePool
    // Some of a page's entries may never be written, as an encoder's are not for its decoder's positions.
    bool has_gaps = false;
    // A longer text has other keys at every position; see Rope.
    int short_context = std::numeric_limits<int>::max();
    // A sequence computes the last cached row again, where the cache lets it resume there.
    bool overlaps = false;

    bool has(PageKind kind) const { return capacity.pages[kind] > 0; }

    // The first windowed page that a sequence of this length keeps. It is the first that the row at the
    // start of its last page saw, so that an MTP head can write that page's rows late.
    int first_window_page(int length) const {
        return std::max(length - length % page_positions - paging.window + 1, 0) / page_positions;
    }
};

constexpr int pages_for(int positions) {
    return (positions + page_positions - 1) / page_positions;
}

}  // namespace taruca
