#include "os/weight_file.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "os/native.h"
#include "os/system.h"

namespace taruca {
namespace {

// Smaller reads do better with the page cache's read-ahead.
constexpr size_t min_direct_bytes = 16 << 10;

// A rename sets the status time a moment before the new name shows.
constexpr std::chrono::milliseconds settling_time(50);

thread_local DirectReads* reads_of_this_thread = nullptr;

native::FileStatus status_now(const InputFile& file) {
    const std::optional<native::FileStatus> status = native::status_of(file.descriptor());
    if (!status) fail_to("read", file.path());
    return *status;
}

// With room to align both ends, in whole huge pages, which are much quicker to pin for the disk.
int64_t staging_bytes_for(int64_t count) {
    return round_up(count + 2 * int64_t{DirectReads::alignment}, DirectReads::buffer_bytes);
}

}  // namespace

DirectReads::DirectReads() {
    outer_ = std::exchange(reads_of_this_thread, this);
}

DirectReads::~DirectReads() {
    reads_of_this_thread = outer_;
}

DirectReads::Outcome DirectReads::read(const Call& call, uint64_t offset, std::span<std::byte> destination) {
    bool in_place = false;
    if (destination.data() == loan_.room.data() && destination.size() == loan_.room.size()) {
        starts_[loan_.source] = offset - loan_.position;
        in_place = (reinterpret_cast<uintptr_t>(destination.data()) - offset) % alignment == 0;
    }
    while (!destination.empty()) {
        const auto skipped = static_cast<int64_t>(offset % alignment);
        const size_t whole = round_up(skipped + std::ssize(destination), alignment);
        std::byte* const address = in_place ? destination.data() - skipped : buffer_.data();
        const Stopwatch stopwatch;
        const int64_t count =
            call(address, in_place ? whole : std::min(whole, buffer_bytes), offset - skipped);
        if (count < 0 && errno == EINTR) continue;
        if (count < 0) return errno == EINVAL ? Outcome::refused : Outcome::failed;
        if (count <= skipped) return Outcome::cut_short;
        seconds_ += stopwatch.seconds();
        bytes_ += count;

        const size_t useful = std::min<size_t>(count - skipped, destination.size());
        if (!in_place) std::memcpy(destination.data(), address + skipped, useful);
        offset += useful;
        destination = destination.subspan(useful);
    }
    return Outcome::done;
}

std::span<std::byte> DirectReads::stage(const void* source, uint64_t position, size_t count) {
    if (const size_t bytes = staging_bytes_for(static_cast<int64_t>(count)); bytes > staging_bytes_) {
        staging_ = Memory(bytes);
        staging_bytes_ = bytes;
    }
    loan_ = {source, position, {staging_.data() + (starts_[source] + position) % alignment, count}};
    return loan_.room;
}

int64_t DirectReads::bytes_needed(int64_t staged_bytes) {
    return int64_t{buffer_bytes} + staging_bytes_for(staged_bytes);
}

WeightFile::WeightFile(std::shared_ptr<const InputFile> file)
    : file_(std::move(file)),
      guard_(native::keep_writers_out(file_->descriptor())),
      status_changed_at_(status_now(*file_).status_changed_at),
      standing_(native::standing_of(file_->descriptor())) {}

WeightFile::~WeightFile() {
    if (mapping_ != nullptr) native::unmap_probe(mapping_, file_->size());
}

// A write sets the file's times before it touches the bytes, so looking afterwards misses nothing.
void WeightFile::read(uint64_t offset, std::span<std::byte> destination) {
    try {
        if (reads_of_this_thread == nullptr || !read_directly(*reads_of_this_thread, offset, destination))
            file_->read(offset, destination);
    } catch (const Error&) {
        require_unchanged();
        throw;
    }
    require_unchanged();
}

// False if an ordinary read should do it, or say where the file ends.
bool WeightFile::read_directly(DirectReads& reads, uint64_t offset, std::span<std::byte> destination) {
    if (destination.size() < min_direct_bytes) return false;
    std::call_once(opened_directly_, [this] { open_directly(); });
    if (refused_ || (mapping_ != nullptr && native::is_cached(mapping_, offset, destination.size())))
        return false;
    const auto call = [this](std::byte* address, size_t count, uint64_t from) {
        return native::read_at(direct_, from, {address, count});
    };
    const DirectReads::Outcome outcome = reads.read(call, offset, destination);
    if (outcome == DirectReads::Outcome::failed) fail_to("read", file_->path());
    if (outcome == DirectReads::Outcome::refused) refused_ = true;
    return outcome == DirectReads::Outcome::done;
}

void WeightFile::open_directly() {
    direct_ = native::reopen_uncached(file_->descriptor());
    refused_ = !direct_.is_open();
    if (!refused_) mapping_ = native::map_for_probing(file_->descriptor(), file_->size());
}

void WeightFile::require_unchanged() {
    const native::FileStatus status = status_now(*file_);
    const bool written = status.size != file_->size() || status.written_at != file_->written_at();
    if (changed_ || written ||
        (status.status_changed_at != status_changed_at_ && !accept_change_of_status())) {
        changed_ = true;
        fail(ErrorKind::internal, "{} has changed since it was opened; load the model again",
             file_->path().string());
    }
}

// A writer can set the time of writing back, but not the status time. So that may move only along with
// something else that would move it.
bool WeightFile::accept_change_of_status() {
    const std::lock_guard lock(mutex_);
    if (changed_) return false;
    if (status_now(*file_).status_changed_at == status_changed_at_) return true;  // another thread's work
    std::this_thread::sleep_for(settling_time);
    const int64_t changed_at = status_now(*file_).status_changed_at;
    std::string standing = native::standing_of(file_->descriptor());
    if (standing == standing_) return false;
    standing_ = std::move(standing);
    status_changed_at_ = changed_at;
    return true;
}

}  // namespace taruca
