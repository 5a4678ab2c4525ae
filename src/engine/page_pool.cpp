#include "engine/page_pool.h"

#include <cassert>

namespace taruca {

Page PagePool::allocate() {
    assert(free_count() > 0);
    auto page = static_cast<Page>(holders_.size());
    if (freed_.empty()) {
        holders_.emplace_back();
    } else {
        page = freed_.top();
        freed_.pop();
    }
    retain(page);
    return page;
}

void PagePool::retain(Page page) {
    if (holders_[page].sequences++ == 0) ++used_count_;
}

void PagePool::release(Page page) {
    assert(is_used(page));
    if (--holders_[page].sequences == 0) --used_count_;
    free_if_unheld(page);
}

void PagePool::set_cached(Page page, bool cached) {
    assert(holders_[page].cached != cached);
    holders_[page].cached = cached;
    free_if_unheld(page);
}

void PagePool::free_if_unheld(Page page) {
    if (!is_used(page) && !holders_[page].cached) freed_.push(page);
}

}  // namespace taruca
