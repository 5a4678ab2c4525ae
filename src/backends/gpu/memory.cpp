#include "backends/gpu/memory.h"

#include <algorithm>
#include <bit>
#include <cassert>

#include "base/units.h"

namespace taruca::gpu {
namespace {

uint64_t padded(uint64_t bytes) {
    return round_up(std::max<int64_t>(bytes, 1), region_alignment);
}

}  // namespace

Regions::Regions(Device& device, std::span<const uint64_t> sizes, Place place) {
    const uint64_t limit = std::min(device.traits().pooled_bytes, device.traits().max_allocation);
    for (size_t first = 0, end = 0; first < sizes.size(); first = end) {
        uint64_t bytes = padded(sizes[end++]);
        while (end < sizes.size() && bytes + padded(sizes[end]) <= limit) bytes += padded(sizes[end++]);
        // Without padding at the end, a checker notices the first byte too many.
        bytes -= padded(sizes[end - 1]) - std::max<uint64_t>(sizes[end - 1], 1);
        const Allocation& allocation = *allocations_.emplace_back(device.allocate(bytes, place));
        uint64_t offset = 0;
        for (const uint64_t size : sizes.subspan(first, end - first)) {
            regions_.push_back({&allocation, offset, size});
            offset += padded(size);
        }
    }
}

uint64_t Regions::bytes_needed(std::span<const uint64_t> sizes) {
    uint64_t bytes = 0;
    for (const uint64_t size : sizes) bytes += padded(size);
    return bytes;
}

Uploader::Uploader(Device& device)
    : device_(device), largest_piece_(std::min(uint64_t{64} << 20, device.traits().max_allocation / 4)) {}

std::span<std::byte> Uploader::stage(const Region& target) {
    assert(target.bytes <= largest_piece_);
    if (target.allocation->mapped != nullptr) return target.mapped();
    if (!buffer_ || used_ + target.bytes > buffer_->bytes) {
        finish();
        // Pinning memory is slow, so a small model gets only a little.
        const uint64_t wanted = std::min(
            largest_piece_, 8 * std::max<uint64_t>(target.bytes, buffer_ ? buffer_->bytes : 1 << 17));
        if (!buffer_ || buffer_->bytes < wanted) {
            buffer_.reset();
            buffer_ = device_.allocate(wanted, Place::upload);
        }
    }
    if (!commands_) commands_ = device_.make_commands();
    const Region staged{buffer_.get(), used_, target.bytes};
    commands_->copy(staged, target, used_ == 0 ? Order::after : Order::alongside);
    used_ += padded(target.bytes);
    return staged.mapped();
}

void Uploader::write(const Region& target, std::span<const std::byte> bytes) {
    for (uint64_t first = 0; first < bytes.size(); first += largest_piece_) {
        const uint64_t count = std::min(largest_piece_, bytes.size() - first);
        std::ranges::copy(bytes.subspan(first, count), stage(target.part(first, count)).begin());
    }
}

void Uploader::finish() {
    if (!commands_) return;
    commands_->submit();
    commands_->wait();
    commands_.reset();
    used_ = 0;
}

Mirror::Extent Mirror::extent() const {
    return {moves_, std::bit_ceil(std::max<uint64_t>(used_, 4096))};
}

void Mirror::record_upload(Commands& commands) const {
    commands.copy({host_.get(), 0, extent().bytes}, {tables_.get(), 0, extent().bytes});
}

Address Mirror::add_bytes(std::span<const std::byte> bytes) {
    const uint64_t offset = used_;
    used_ += round_up(std::ssize(bytes), 16);
    if (bytes.empty() || !host_ || used_ > host_->bytes) return 0;
    std::ranges::copy(bytes, host_->mapped + offset);
    return tables_->address + offset;
}

bool Mirror::grow() {
    if (host_ && used_ <= host_->bytes) return false;
    ++moves_;
    host_.reset();
    tables_ = device_.allocate(extent().bytes, Place::device);
    host_ = device_.allocate(extent().bytes, Place::upload);
    return true;
}

}  // namespace taruca::gpu
