#pragma once

#include <algorithm>
#include <cassert>
#include <span>

#include "os/memory.h"
#include "plan/backend.h"

namespace taruca {

// Pages in main memory. Each kind's are consecutive, so memory is touched only as they come into use.
class HostPages {
public:
    HostPages(const ByKind<uint64_t>& bytes, const ByKind<int>& counts) : bytes_(bytes), counts_(counts) {
        constexpr int overrun = 64;  // a last vector load may reach a little past the last value
        for (const PageKind kind : page_kinds) {
            if (bytes[kind] > 0)
                memory_[kind] = Memory(bytes[kind] * counts[kind] + overrun, Memory::Use::gradual);
        }
    }

    std::span<std::byte> operator()(PageKind kind, Page page) const {
        assert(page >= 0 && page < counts_[kind]);
        return {memory_[kind].data() + page * bytes_[kind], bytes_[kind]};
    }

private:
    ByKind<uint64_t> bytes_;
    ByKind<int> counts_;
    ByKind<Memory> memory_;
};

// What executors that keep their pages in main memory have in common.
class HostExecutor : public Executor {
public:
    HostExecutor(const ByKind<uint64_t>& bytes, const ByKind<int>& counts) : pages_(bytes, counts) {}

    void copy_page(PageKind kind, Page from, Page to) final {
        if (from != to) write_page(kind, to, pages_(kind, from));
    }
    void read_page(PageKind kind, Page page, int entries, std::span<std::byte> bytes) const final {
        assert(bytes.size() == pages_(kind, page).size());
        std::ranges::copy(pages_(kind, page), bytes.begin());
        if (kind != PageKind::state && entries < page_positions) zero_unused(kind, entries, bytes);
    }
    void write_page(PageKind kind, Page page, std::span<const std::byte> bytes) final {
        assert(bytes.size() == pages_(kind, page).size());
        std::ranges::copy(bytes, pages_(kind, page).begin());
    }

protected:
    const HostPages& pages() const { return pages_; }

private:
    virtual void zero_unused(PageKind kind, int entries, std::span<std::byte> page) const = 0;

    HostPages pages_;
};

}  // namespace taruca
