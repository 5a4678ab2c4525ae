#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "os/native.h"
#include "os/posix/posix.h"
#include "os/system.h"

namespace taruca {

// Shared memory cannot be read and written as a file here, so this is a temporary one that has lost its name.
Descriptor Descriptor::holding(std::string_view bytes) {
    std::string name = (std::filesystem::temp_directory_path() / "taruca.XXXXXX").string();
    Descriptor file(mkostemp(name.data(), O_CLOEXEC));
    if (!file.is_open()) fail_to("create", name);
    unlink(name.c_str());
    file.write(std::as_bytes(std::span(bytes)), name);
    lseek(file.number_, 0, SEEK_SET);
    return file;
}

// A duplicate would share F_NOCACHE with the original.
Descriptor native::reopen_uncached(const Descriptor& file) {
    Descriptor again = open_for_reads_at(posix::current_name(file));
    struct stat first{};
    struct stat second{};
    const bool same = fstat(file.number(), &first) == 0 && fstat(again.number(), &second) == 0 &&
                      first.st_dev == second.st_dev && first.st_ino == second.st_ino;
    return same && fcntl(again.number(), F_NOCACHE, 1) == 0 ? std::move(again) : Descriptor();
}

// macOS cannot give a name to a file that has none.
Descriptor native::create_transient(const std::filesystem::path& /*name*/) {
    return {};
}

bool native::keep(const Descriptor& /*file*/, const std::filesystem::path& /*name*/) {
    return true;
}

void native::start_writing_to_disk(const Descriptor& /*file*/) {}

timespec posix::time_of_writing(const struct stat& status) {
    return status.st_mtimespec;
}

timespec posix::time_of_status(const struct stat& status) {
    return status.st_ctimespec;
}

std::filesystem::path posix::current_name(const Descriptor& file) {
    std::array<char, MAXPATHLEN> name{};
    return fcntl(file.number(), F_GETPATH, name.data()) == 0 ? name.data() : "";
}

bool posix::find_resident_pages(std::byte* start, size_t bytes, std::vector<unsigned char>& pages) {
    return mincore(start, bytes, reinterpret_cast<char*>(pages.data())) == 0;
}

bool posix::make_pipe(std::array<int, 2>& ends) {
    if (pipe(ends.data()) != 0) return false;
    for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
    return true;
}

}  // namespace taruca
