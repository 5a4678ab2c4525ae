#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "engine/kv_cache/disk_cache.h"
#include "engine/kv_cache/layout.h"
#include "engine/kv_cache/page_pool.h"

namespace taruca {

// Remembers what each computed page holds, for all requests, in memory and perhaps on disk.
//
// A page's address has the digest of all that precedes it, so the tree's edges need no storing, any page
// can go without its neighbours, and all kinds are kept alike. A snapshot is just the windowed pages
// and the state page that let a sequence resume at some length.
class PrefixTree {
public:
    struct Source {
        Page page = no_page;
        std::optional<Address> file;  // if it is only on disk
    };

    struct Match {
        int length = 0;  // at which a sequence can resume
        int known = 0;   // how far the kinds that are kept whole match, which may be further
        // In order, up to the one in which `length` ends. Windowed ones begin at first_window_page(length).
        ByKind<std::vector<Source>> sources;
        bool overlaps = false;  // the row at `length` is cached too
    };

    // `disk` may be null.
    PrefixTree(Executor& executor, const PageLayout& layout, DiskCache* disk);
    ~PrefixTree();  // asserts that no page has leaked
    PrefixTree(const PrefixTree&) = delete;
    PrefixTree& operator=(const PrefixTree&) = delete;

    PagePool& pool(PageKind kind) { return pools_[static_cast<size_t>(kind)]; }
    const PagePool& pool(PageKind kind) const { return pools_[static_cast<size_t>(kind)]; }

    // Evicts as need be. The pool must have so many available.
    std::vector<Page> allocate(PageKind kind, int count);

    // The longest start of `keys`, up to `limit`, from which a sequence can resume.
    Match find(const Keys& keys, int limit) const;

    // Records that a sequence's page holds the end of its first `length` positions. Returns the page that
    // it should use from now on, which is an equal one if the tree has that. Given no_page, it only raises
    // the worth of what is there. Pages of less worth are evicted first, and of equals the furthest.
    Page offer(const Keys& keys, PageKind kind, int length, Page page, int64_t worth);

    // Hands pages to the disk for about so long. With `patient`, it waits for a slow disk meanwhile.
    void save(double seconds, bool patient);
    bool all_saved() const { return unsaved_.empty(); }

private:
    struct Entry {
        Page page;
        int length;
        int64_t worth = 0;
        uint64_t ticket = 0;  // in unsaved_, if not 0
        DiskCache::Time time;
    };
    using Entries = std::map<Address, Entry>;  // of pages that are not states, none serves another
    using Rank = std::tuple<int64_t, int, Page>;
    struct Closest {
        int shared = 0;
        bool serves = false;
        Source source;
    };

    static Rank rank(const Entry& entry) { return {entry.worth, -entry.length, entry.page}; }
    Closest closest(const Keys& keys, PageKind kind, int length) const;
    int shared_length(const Keys& keys, PageKind kind, int limit) const;
    int longest_state(const Keys& keys, int start, int count) const;
    void refresh(Entries::iterator entry, int64_t worth);
    void evict(PageKind kind, int count);
    void erase(Entries::iterator entry);
    void save(Entries::iterator entry);

    Executor& executor_;
    PageLayout layout_;
    DiskCache* disk_;
    std::vector<PagePool> pools_;
    Entries entries_;
    ByKind<std::map<Rank, Entries::iterator>> ranks_;
    std::map<uint64_t, Entries::iterator> unsaved_;  // or used since they were saved
    uint64_t tickets_ = 0;
};

}  // namespace taruca
