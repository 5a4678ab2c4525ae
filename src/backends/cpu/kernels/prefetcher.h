#pragma once

#include "backends/cpu/kernels/arithmetic.h"

// Kernels ask for their coming bytes a few at a time, so that they arrive while others are multiplied.
// Several streams at once draw more bandwidth than one.
namespace taruca::cpu::TARUCA_ISA {

// For the strips of a tile.
struct Prefetcher {
    // With 64-byte vectors, two chunks would overflow the first-level cache, so these stop at the second.
    static constexpr int locality = vector_bytes == 64 ? 2 : 3;

    Tile next;
    int bytes_at_once;
    int owed = 0;

    TARUCA_INLINE void advance() {
        for (owed += bytes_at_once; owed > 0;
             owed -= cache_line_bytes, next.first_strip += cache_line_bytes) {
            TARUCA_UNROLL for (int strip = 0; strip < tile_vectors; ++strip) {
                __builtin_prefetch(next.first_strip + strip * next.strip_stride, 0, locality);
            }
        }
    }
};

// For the pages of a segment, into the second-level cache.
struct PagePrefetcher {
    const std::byte* const* pages;
    int64_t offset;
    int bytes_at_once;
    int owed = 0;

    TARUCA_INLINE void advance() {
        for (owed += bytes_at_once; owed > 0; owed -= cache_line_bytes, offset += cache_line_bytes) {
            TARUCA_UNROLL for (int page = 0; page < segment_pages; ++page)
                __builtin_prefetch(pages[page] + offset, 0, 2);
        }
    }
};

}  // namespace taruca::cpu::TARUCA_ISA
