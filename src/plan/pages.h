#pragma once

#include <array>
#include <cstdint>

namespace taruca {

// All that a sequence remembers lies in pages. Each kind has its own size and its own numbering.
enum class PageKind {
    full,      // page_positions consecutive positions, of every cache without a window
    windowed,  // the same, of every cache with one
    state,     // every recurrent state, after one position
};
inline constexpr std::array<PageKind, 3> page_kinds{PageKind::full, PageKind::windowed, PageKind::state};

constexpr int page_positions = 32;

using Page = int32_t;
constexpr Page no_page = -1;

template <class Item>
struct ByKind {
    Item full{};
    Item windowed{};
    Item state{};

    Item& operator[](PageKind kind) { return select(*this, kind); }
    const Item& operator[](PageKind kind) const { return select(*this, kind); }

private:
    static auto& select(auto& items, PageKind kind) {
        if (kind == PageKind::full) return items.full;
        return kind == PageKind::windowed ? items.windowed : items.state;
    }
};

}  // namespace taruca
