#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/gpu/device.h"

namespace taruca::gpu {

// Every region starts at a multiple of this, so that a strip's loads fall on whole cache lines.
constexpr int region_alignment = 256;

// Regions of the given sizes, in few allocations: drivers allow only some thousands.
class Regions {
public:
    Regions(Device& device, std::span<const uint64_t> sizes, Place place);

    static uint64_t bytes_needed(std::span<const uint64_t> sizes);

    const Region& operator[](size_t index) const { return regions_[index]; }

private:
    std::vector<std::unique_ptr<Allocation>> allocations_;
    std::vector<Region> regions_;
};

// Writes to a device's memory: directly if that is mapped, and else through a buffer.
class Uploader {
public:
    explicit Uploader(Device& device);

    uint64_t largest_piece() const { return largest_piece_; }

    // Where to put the bytes of `target`, before the next call.
    std::span<std::byte> stage(const Region& target);
    void write(const Region& target, std::span<const std::byte> bytes);

    // Nothing is sure to have arrived before this.
    void finish();

private:
    Device& device_;
    uint64_t largest_piece_;
    std::unique_ptr<Allocation> buffer_;
    std::unique_ptr<Commands> commands_;
    uint64_t used_ = 0;
};

// Tables that the host writes anew for each submission, and which may hold each other's addresses.
class Mirror {
public:
    explicit Mirror(Device& device) : device_(device) {}

    // `write` calls add(). It is called again if the tables had to move.
    void fill(const auto& write) {
        do {
            used_ = 0;
            write();
        } while (grow());
    }

    template <class Item>
    Address add(std::span<const Item> items) {
        return add_bytes(std::as_bytes(items));
    }
    template <class Item>
    Address add(const std::vector<Item>& items) {
        return add(std::span(items));
    }

    // Rounded up, so that one recording serves many steps. Where this is the same, so are the addresses.
    struct Extent {
        int moves;
        uint64_t bytes;

        bool operator==(const Extent&) const = default;
    };
    Extent extent() const;

    void record_upload(Commands& commands) const;

private:
    Address add_bytes(std::span<const std::byte> bytes);
    bool grow();

    Device& device_;
    std::unique_ptr<Allocation> host_;
    std::unique_ptr<Allocation> tables_;
    uint64_t used_ = 0;
    int moves_ = 0;
};

}  // namespace taruca::gpu
