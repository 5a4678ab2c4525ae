#pragma once

#include "backends/cpu/workspace.h"
#include "plan/backend.h"

namespace taruca::cpu {

// Where things are within a page: [caches][heads]{keys, values}, as HeadLayout describes.
//
// Quantized values are ordinary blocks. Quantized keys are transposed like the others: for each block,
// [positions] scales and then [the block's other bytes][positions].
class PageLayout {
public:
    PageLayout(const Plan& plan, TensorType type);

    int64_t bytes() const { return bytes_; }
    const HeadLayout& head_layout(CacheId cache) const { return caches_[cache].head; }
    int64_t offset(CacheId cache, int head) const {
        return caches_[cache].offset + head * head_layout(cache).bytes;
    }

private:
    struct Place {
        HeadLayout head;
        int64_t offset;
    };
    Table<CacheId, Place> caches_;
    int64_t bytes_ = 0;
};

// The pages of keys and values. They are consecutive, so memory is touched only as they come into use.
class KvCache {
public:
    KvCache(const Plan& plan, const Capacity& capacity);

    const HeadLayout& layout(CacheId cache) const { return layout_.head_layout(cache); }
    std::byte* head(Page page, CacheId cache, int index) const {
        return start_of(page) + layout_.offset(cache, index);
    }

    void copy_page(Page from, Page to);

private:
    std::byte* start_of(Page page) const {
        assert(page >= 0 && page < pages_);
        return memory_.data() + page * layout_.bytes();
    }

    PageLayout layout_;
    int pages_;
    Memory memory_;
};

// Writes one position of one head. `position` counts from the start of the page.
void write_head(const Kernels& kernels, const HeadLayout& layout, std::span<const float> key,
                std::span<const float> value, int position, std::byte* head);

}  // namespace taruca::cpu
