#pragma once

#include "backends/gpu/device.h"
#include "plan/pages.h"

namespace taruca::gpu {

// Pages on a device. Kernels know them by address, so they can lie in many allocations. In main memory those
// are made as their pages come into use. On a card they are made at once, before another program takes the
// room.
class DevicePages {
public:
    DevicePages(Device& device, const ByKind<uint64_t>& bytes, const ByKind<int>& counts);

    // 0 for no_page, and for a kind that the plan lacks.
    Address address(PageKind kind, Page page);

    void copy(PageKind kind, Page from, Page to);
    void read(PageKind kind, Page page, std::span<std::byte> bytes);
    void write(PageKind kind, Page page, std::span<const std::byte> bytes);

private:
    Region region(PageKind kind, Page page);
    Region buffer(uint64_t bytes);
    void transfer(const Region& from, const Region& to);

    Device& device_;
    ByKind<uint64_t> bytes_;
    ByKind<int> counts_;
    ByKind<int> pages_per_allocation_;
    ByKind<std::vector<std::unique_ptr<Allocation>>> allocations_;
    std::unique_ptr<Allocation> buffer_;
};

}  // namespace taruca::gpu
