#pragma once

#include <functional>
#include <queue>
#include <vector>

#include "plan/batch.h"

namespace taruca {

// Counts who holds each page. A page is free once no sequence uses it and the prefix tree has let it go.
class PagePool {
public:
    explicit PagePool(int size) : size_(size) {}

    int free_count() const { return size_ - static_cast<int>(holders_.size() - freed_.size()); }
    int available_count() const { return size_ - used_count_; }  // free, or held by the tree alone
    bool is_used(Page page) const { return holders_[page].sequences > 0; }

    // The lowest free page, since one that was never written costs no memory. The caller is its one user.
    Page allocate();

    void retain(Page page);
    void release(Page page);
    void set_cached(Page page, bool cached);

private:
    struct Holders {
        int sequences = 0;
        bool cached = false;
    };

    void free_if_unheld(Page page);

    int size_;
    int used_count_ = 0;
    std::vector<Holders> holders_;  // of the pages handed out so far
    std::priority_queue<Page, std::vector<Page>, std::greater<>> freed_;
};

}  // namespace taruca
