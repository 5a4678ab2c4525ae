#include "backends/gpu/device_pages.h"

#include <algorithm>
#include <cassert>

#include "base/units.h"

namespace taruca::gpu {

DevicePages::DevicePages(Device& device, const ByKind<uint64_t>& bytes, const ByKind<int>& counts)
    : device_(device), bytes_(bytes), counts_(counts) {
    const uint64_t allocation_bytes =
        std::min({uint64_t{128} << 20, device.traits().max_allocation, device.traits().pooled_bytes});
    for (const PageKind kind : page_kinds) {
        if (bytes[kind] == 0) continue;
        const int step = static_cast<int>(std::max<uint64_t>(allocation_bytes / bytes[kind], 1));
        pages_per_allocation_[kind] = step;
        allocations_[kind].resize(divide_rounding_up(counts[kind], step));
        if (device.traits().shares_memory) continue;
        for (int64_t page = 0; page < counts[kind]; page += step) region(kind, static_cast<Page>(page));
    }
}

Region DevicePages::region(PageKind kind, Page page) {
    assert(page >= 0 && page < counts_[kind]);
    const int step = pages_per_allocation_[kind];
    std::unique_ptr<Allocation>& allocation = allocations_[kind][page / step];
    if (!allocation) {
        const int count = std::min(step, counts_[kind] - page / step * step);
        allocation = device_.allocate(count * bytes_[kind], Place::device);
    }
    return {allocation.get(), page % step * bytes_[kind], bytes_[kind]};
}

Address DevicePages::address(PageKind kind, Page page) {
    return page == no_page || bytes_[kind] == 0 ? 0 : region(kind, page).address();
}

Region DevicePages::buffer(uint64_t bytes) {
    if (!buffer_ || buffer_->bytes < bytes) buffer_ = device_.allocate(bytes, Place::download);
    return {buffer_.get(), 0, bytes};
}

void DevicePages::transfer(const Region& from, const Region& to) {
    const auto commands = device_.make_commands();
    commands->copy(from, to);
    commands->submit();
    commands->wait();
}

void DevicePages::copy(PageKind kind, Page from, Page to) {
    if (from != to && bytes_[kind] > 0) transfer(region(kind, from), region(kind, to));
}

void DevicePages::read(PageKind kind, Page page, std::span<std::byte> bytes) {
    assert(bytes.size() == bytes_[kind]);
    if (bytes.empty()) return;
    const Region staged = buffer(bytes.size());
    transfer(region(kind, page), staged);
    std::ranges::copy(staged.mapped(), bytes.begin());
}

void DevicePages::write(PageKind kind, Page page, std::span<const std::byte> bytes) {
    assert(bytes.size() == bytes_[kind]);
    if (bytes.empty()) return;
    const Region staged = buffer(bytes.size());
    std::ranges::copy(bytes, staged.mapped().begin());
    transfer(staged, region(kind, page));
}

}  // namespace taruca::gpu
