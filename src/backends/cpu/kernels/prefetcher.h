#pragma once

#include "backends/cpu/kernels/arithmetic.h"

// Kernels ask for their coming bytes a few at a time, so that they arrive while others are multiplied.
// Several streams at once draw more bandwidth than one.
namespace taruca::cpu::TARUCA_ISA {

// For the strips of a tile.
class Prefetcher {
public:
    // For a kernel that makes `passes` over a chunk, and advances so many times in each. One that streams
    // reads in the order of the bytes, and needs only a short lead. The others have the whole next chunk
    // fetched.
    TARUCA_INLINE Prefetcher(Tile chunk, int chunk_bytes, int advances, int passes, bool streams)
        : next_{chunk.first_strip +
                    (streams ? smaller(chunk_bytes, chunk_bytes - chunk_bytes / passes + stream_lead)
                             : chunk_bytes),
                chunk.strip_stride},
          bytes_at_once_((chunk_bytes - 1) / (advances * passes) + 1),
          streams_(streams) {}

    TARUCA_INLINE void advance() {
        owed_ += bytes_at_once_;
        // With 64-byte vectors, two chunks would overflow the first-level cache, so they stop at the second.
        vector_bytes < 64 || streams_ ? pay<3>() : pay<2>();
    }

private:
    static constexpr int stream_lead = 2048;  // bytes

    template <int locality>
    TARUCA_INLINE void pay() {
        for (; owed_ > 0; owed_ -= cache_line_bytes, next_.first_strip += cache_line_bytes) {
            TARUCA_UNROLL for (int strip = 0; strip < tile_vectors; ++strip) {
                __builtin_prefetch(next_.first_strip + strip * next_.strip_stride, 0, locality);
            }
        }
    }

    Tile next_;
    int bytes_at_once_;
    bool streams_;
    int owed_ = 0;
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
