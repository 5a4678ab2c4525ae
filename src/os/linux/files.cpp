#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "os/native.h"
#include "os/posix/posix.h"
#include "os/system.h"

namespace taruca {
namespace {

// Names the open file, whatever has become of its path.
std::string link_to(const Descriptor& file) {
    return fmt::format("/proc/self/fd/{}", file.number());
}

}  // namespace

Descriptor Descriptor::holding(std::string_view bytes) {
    Descriptor file(memfd_create("taruca", MFD_CLOEXEC));
    if (!file.is_open()) fail_to("create", "a file in memory");
    file.write(std::as_bytes(std::span(bytes)), "a file in memory");
    lseek(file.number_, 0, SEEK_SET);
    return file;
}

Descriptor native::reopen_uncached(const Descriptor& file) {
    return Descriptor(open(link_to(file).c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT));
}

// It has no name at all, and only /proc can give it one.
Descriptor native::create_transient(const std::filesystem::path& name) {
    if (!present("/proc/self/fd")) return {};
    return Descriptor(open(folder_of(name).c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
}

bool native::keep(const Descriptor& file, const std::filesystem::path& name) {
    struct stat status{};
    if (fstat(file.number(), &status) != 0) return false;
    if (status.st_nlink > 0) return true;
    unlink(name.c_str());  // a link cannot replace what an earlier run left
    return linkat(AT_FDCWD, link_to(file).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void native::start_writing_to_disk(const Descriptor& file) {
    sync_file_range(file.number(), 0, 0, SYNC_FILE_RANGE_WRITE);
}

timespec posix::time_of_writing(const struct stat& status) {
    return status.st_mtim;
}

timespec posix::time_of_status(const struct stat& status) {
    return status.st_ctim;
}

std::filesystem::path posix::current_name(const Descriptor& file) {
    std::error_code ignored;
    return std::filesystem::read_symlink(link_to(file), ignored);
}

bool posix::find_resident_pages(std::byte* start, size_t bytes, std::vector<unsigned char>& pages) {
    return mincore(start, bytes, pages.data()) == 0;
}

bool posix::make_pipe(std::array<int, 2>& ends) {
    return pipe2(ends.data(), O_CLOEXEC) == 0;
}

}  // namespace taruca
