#pragma once

#include "backends/cpu/workspace.h"
#include "backends/host_pages.h"

namespace taruca::cpu {

// Where things are within pages. One of keys and values is [caches][heads]{keys, values}, as HeadLayout
// describes. One of recurrent state is [states][heads][blocks of columns][rows][state_block_columns].
//
// Quantized values are ordinary blocks. Quantized keys are transposed like the others: for each block,
// [positions] scales and then [the block's other bytes][positions].
//
// As 16-bit integers, keys and values each start with [positions] float scales. Keys go on with
// [2][size / 2][16 positions][2], and values with [size / 16][16][16 values][2], which pairs position i with
// i + 16. Two numbers that lie side by side are summed in one instruction.
class PageLayout {
public:
    PageLayout(const Plan& plan, TensorType type);

    const ByKind<uint64_t>& bytes() const { return bytes_; }
    const HeadLayout& head_layout(CacheId cache) const { return caches_[cache].head; }
    int64_t offset(CacheId cache, int head) const {
        return caches_[cache].offset + head * head_layout(cache).bytes;
    }
    int64_t offset(StateId state) const { return states_[state]; }

private:
    struct Place {
        HeadLayout head;
        uint64_t offset;
    };
    Table<CacheId, Place> caches_;
    Table<StateId, uint64_t> states_;
    ByKind<uint64_t> bytes_;
};

// Writes one position of one head. `position` counts from the start of the page.
void write_head(const Kernels& kernels, const HeadLayout& layout, std::span<const float> key,
                std::span<const float> value, int position, std::byte* head);

// Zeroes its positions from `entries` on.
void zero_end_of_head(const HeadLayout& layout, int entries, std::byte* head);

}  // namespace taruca::cpu
