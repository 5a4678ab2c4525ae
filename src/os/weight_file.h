#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "os/file.h"
#include "os/memory.h"

namespace taruca {

// While one of these lives, its thread reads WeightFiles by direct I/O, unless the page cache has the bytes
// already. That spares the processor a copy and the system the memory, but has no read-ahead, so reads
// should be large. It belongs to the thread because a read passes through any number of wrapped tensors.
class DirectReads {
public:
    static constexpr size_t alignment = 4096;  // of offsets, sizes and addresses
    static constexpr size_t buffer_bytes = size_t{2} << 20;

    DirectReads();
    ~DirectReads();
    DirectReads(const DirectReads&) = delete;
    DirectReads& operator=(const DirectReads&) = delete;

    // As pread() does.
    using Call = std::function<int64_t(std::byte* address, size_t count, uint64_t offset)>;
    enum class Outcome { done, refused, cut_short, failed };  // errno tells why it failed

    // Fills `destination`, which like `offset` may have any alignment, by aligned calls.
    Outcome read(const Call& call, uint64_t offset, std::span<std::byte> destination);

    // Lends room, until the next call, for `count` bytes from `position` in some source, such as a tensor.
    // A read of just that room needs no copy, once an earlier one has shown how the source lies in its file.
    std::span<std::byte> stage(const void* source, uint64_t position, size_t count);

    // The memory that one of these takes, if it lends at most so much.
    static int64_t bytes_needed(int64_t staged_bytes);

    // What read()'s calls have brought, and the time spent in them.
    uint64_t bytes() const { return bytes_; }
    double seconds() const { return seconds_; }

private:
    DirectReads* outer_;
    Memory buffer_{buffer_bytes};
    Memory staging_;
    size_t staging_bytes_ = 0;
    std::map<const void*, uint64_t> starts_;  // by source: where its first byte seems to be in its file
    struct Loan {
        const void* source;
        uint64_t position;
        std::span<std::byte> room;
    } loan_{};
    uint64_t bytes_ = 0;
    double seconds_ = 0;
};

// A file whose bytes are read long after its header, and must be those that the header spoke of.
// Any number of threads may read at once.
class WeightFile {
public:
    explicit WeightFile(std::shared_ptr<const InputFile> file);
    ~WeightFile();
    WeightFile(const WeightFile&) = delete;
    WeightFile& operator=(const WeightFile&) = delete;

    // Fills all of `destination`, or throws. It throws too once the file has been written to. Renaming,
    // replacing or deleting the file does no harm.
    void read(uint64_t offset, std::span<std::byte> destination);

private:
    bool read_directly(DirectReads& reads, uint64_t offset, std::span<std::byte> destination);
    void open_directly();
    void require_unchanged();
    bool accept_change_of_status();

    std::shared_ptr<const InputFile> file_;
    Descriptor guard_;  // on Windows, it keeps writers out

    std::once_flag opened_directly_;
    Descriptor direct_;
    std::atomic<bool> refused_ = false;
    std::byte* mapping_ = nullptr;  // never touched; it serves to ask what the page cache holds

    std::mutex mutex_;
    std::atomic<int64_t> status_changed_at_;
    std::string standing_;  // its name, links, owner and mode at that time
    std::atomic<bool> changed_ = false;
};

}  // namespace taruca
