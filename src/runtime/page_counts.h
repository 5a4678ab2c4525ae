#pragma once

#include <algorithm>

#include "base/units.h"
#include "plan/paging.h"
#include "runtime/options.h"

namespace taruca {

using PageCounts = ByKind<int64_t>;

// A sequence has room for its own window or state, and for two snapshots: its prompt's end and its reply's.
constexpr int copies_for_a_sequence = 3;

// Drafts longer than these gain little. Each row of one takes a copy of any recurrent state.
constexpr int max_lookup_draft = 15;
constexpr int max_model_draft = 7;  // by a model that drafts a token at a time, or with such a state

// Between steps, and with a page of slack.
constexpr int64_t pages_for_window(int window) {
    return divide_rounding_up(window, page_positions) + 2;
}

struct CacheShape {
    int context;
    Paging paging;
    int rows;  // of a step
    int max_draft;
};

// The least that an engine needs.
inline PageCounts needed_pages(const CacheShape& shape, const ModelOptions& options) {
    const int64_t copies = int64_t{std::max(options.sequences, options.concurrent)} * copies_for_a_sequence;
    PageCounts pages;
    for (const PageKind kind : page_kinds) {
        pages[kind] = int64_t{shape.paging.pages_for(kind, shape.context)} * options.sequences;
        // One such page may span a whole context, yet each short sequence needs its own.
        if (shape.paging.positions[kind] > page_positions) pages[kind] += copies;
    }
    pages.windowed = std::min(pages.windowed, copies * pages_for_window(shape.paging.window) +
                                                  divide_rounding_up(shape.rows, page_positions));
    pages.state = copies + 2 + shape.max_draft;
    return pages;
}

}  // namespace taruca
