#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "base/units.h"
#include "os/native.h"
#include "os/posix/posix.h"
#include "os/system.h"

namespace taruca {
namespace {

int64_t nanoseconds(const timespec& time) {
    return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec;
}

int64_t page_bytes() {
    return sysconf(_SC_PAGESIZE);
}

// One page past the file's end, which is never cached.
size_t probed_bytes(uint64_t size) {
    return round_up(static_cast<int64_t>(size), page_bytes()) + page_bytes();
}

// macOS refuses to read or write 2 GiB at once.
size_t in_one_call(size_t count) {
    return std::min<size_t>(count, 1 << 30);
}

}  // namespace

Descriptor::~Descriptor() {
    if (is_open()) close(number_);
}

Descriptor Descriptor::appending(const std::filesystem::path& path) {
    Descriptor file(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
    if (!file.is_open()) fail_to("write", path);
    return file;
}

void Descriptor::flush_to_disk(const std::filesystem::path& name) const {
    if (fsync(number_) != 0) fail_to("write", name);
}

bool Descriptor::lock(bool wait) const {
    return posix::retry([&] { return flock(number_, wait ? LOCK_EX : LOCK_EX | LOCK_NB); }) == 0 ||
           errno != EWOULDBLOCK;
}

Descriptor native::open_for_reads_at(const std::filesystem::path& path) {
    return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

Descriptor native::open_stream(const std::filesystem::path& path) {
    return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

int64_t native::read_at(const Descriptor& file, uint64_t offset, std::span<std::byte> bytes) {
    return posix::retry([&] {
        return pread(file.number(), bytes.data(), in_one_call(bytes.size()), static_cast<off_t>(offset));
    });
}

int64_t native::read_some(const Descriptor& stream, std::span<char> bytes) {
    return posix::retry([&] { return read(stream.number(), bytes.data(), bytes.size()); });
}

int64_t native::read_input(std::span<char> bytes) {
    return posix::retry([&] { return read(STDIN_FILENO, bytes.data(), bytes.size()); });
}

std::optional<native::FileStatus> native::status_of(const Descriptor& file) {
    struct stat status{};
    if (fstat(file.number(), &status) != 0) return std::nullopt;
    return FileStatus{S_ISREG(status.st_mode), static_cast<uint64_t>(status.st_size),
                      nanoseconds(posix::time_of_writing(status)),
                      nanoseconds(posix::time_of_status(status))};
}

std::string native::standing_of(const Descriptor& file) {
    struct stat status{};
    fstat(file.number(), &status);
    return fmt::format("{} {} {} {} {}", posix::current_name(file).string(), status.st_nlink, status.st_uid,
                       status.st_gid, status.st_mode);
}

Descriptor native::keep_writers_out(const Descriptor& /*file*/) {
    return {};
}

std::byte* native::map_for_probing(const Descriptor& file, uint64_t size) {
    void* const address = mmap(nullptr, probed_bytes(size), PROT_NONE, MAP_SHARED, file.number(), 0);
    if (address == MAP_FAILED) return nullptr;
    auto* const mapping = static_cast<std::byte*>(address);
    // To a user who may not write the file, Linux claims that every page is cached.
    if (!is_cached(mapping, probed_bytes(size) - 1, 1)) return mapping;
    unmap_probe(mapping, size);
    return nullptr;
}

void native::unmap_probe(std::byte* mapping, uint64_t size) {
    munmap(mapping, probed_bytes(size));
}

// Nearly all will do, since the system drops odd pages of a file that it otherwise keeps.
bool native::is_cached(std::byte* mapping, uint64_t offset, size_t count) {
    const uint64_t start = offset - offset % page_bytes();
    const auto length = static_cast<int64_t>(offset + count - start);
    std::vector<unsigned char> pages(divide_rounding_up(length, page_bytes()));
    if (!posix::find_resident_pages(mapping + start, length, pages)) return false;
    const auto missing = std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) == 0; });
    return missing <= std::ssize(pages) / 16;
}

Descriptor native::open_device(const std::filesystem::path& path) {
    return Descriptor(open(path.c_str(), O_WRONLY | O_CLOEXEC));
}

Descriptor native::create_file(const std::filesystem::path& path) {
    return Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
}

int64_t native::write_some(const Descriptor& file, std::span<const std::byte> bytes) {
    return posix::retry([&] { return write(file.number(), bytes.data(), in_one_call(bytes.size())); });
}

bool native::replace_file(const std::filesystem::path& from, const std::filesystem::path& to) {
    return std::rename(from.c_str(), to.c_str()) == 0;
}

bool native::remove_file(const std::filesystem::path& path) {
    return unlink(path.c_str()) == 0;
}

}  // namespace taruca
