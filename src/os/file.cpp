#include "os/file.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <ranges>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "os/file_identity.h"
#include "os/native.h"
#include "os/system.h"

namespace taruca {
namespace {

template <class Read>
std::string read_to_end(const Read& read, const std::filesystem::path& name) {
    std::string bytes;
    std::array<char, 65536> buffer;
    while (const int64_t count = read(buffer)) {
        if (count < 0) fail_to("read", name);
        bytes.append(buffer.data(), count);
    }
    return bytes;
}

}  // namespace

InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(native::open_for_reads_at(path_)) {
    if (!descriptor_.is_open()) fail_to("open", path_);
    const std::optional<native::FileStatus> status = native::status_of(descriptor_);
    if (!status || !status->is_regular) fail("cannot read {}: it is not a regular file", path_.string());
    size_ = status->size;
    written_at_ = status->written_at;
}

void InputFile::read(uint64_t offset, std::span<std::byte> destination) const {
    while (!destination.empty()) {
        const int64_t count = native::read_at(descriptor_, offset, destination);
        if (count < 0) fail_to("read", path_);
        if (count == 0) {
            fail("{} ends at byte {}, but {} more were expected", path_.string(), offset, destination.size());
        }
        offset += count;
        destination = destination.subspan(count);
    }
}

std::string InputFile::part(uint64_t offset, uint64_t max_bytes) const {
    std::string bytes(std::min(size_ - std::min(offset, size_), max_bytes), '\0');
    read(offset, std::as_writable_bytes(std::span(bytes)));
    return bytes;
}

OutputFile::OutputFile(std::filesystem::path path) : path_(std::move(path)) {
    std::error_code error;
    if (std::filesystem::exists(path_, error) && !std::filesystem::is_regular_file(path_, error)) {
        descriptor_ = native::open_device(path_);
    } else {
        // Renaming onto a symbolic link would replace the link, not the file that it names.
        if (auto target = std::filesystem::canonical(path_, error); !error) path_ = std::move(target);
        temporary_path_ = fmt::format("{}.{}.partial", path_.string(), native::thread_number());
        descriptor_ = native::create_transient(temporary_path_);
        if (!descriptor_.is_open()) descriptor_ = native::create_file(temporary_path_);
    }
    if (!descriptor_.is_open()) fail_to("write", path_);
}

OutputFile::~OutputFile() {
    if (!temporary_path_.empty()) native::remove_file(temporary_path_);
}

void OutputFile::write(std::span<const std::byte> bytes) {
    // Starting the disk on what is already written leaves little for commit() to wait for.
    if (bytes.size() >= 1 << 18) native::start_writing_to_disk(descriptor_);
    descriptor_.write(bytes, path_);
}

void OutputFile::commit() {
    if (temporary_path_.empty()) return;
    descriptor_.flush_to_disk(path_);
    if (!native::keep(descriptor_, temporary_path_) || !native::replace_file(temporary_path_, path_))
        fail_to("write", path_);
    temporary_path_.clear();
}

// All are on the disk before an old one is touched, so a full disk loses nothing.
void OutputFile::commit_together(std::list<OutputFile>& files) {
    for (const OutputFile& file : files) {
        if (!file.temporary_path_.empty()) file.descriptor_.flush_to_disk(file.path_);
    }
    const OutputFile& first = files.front();
    if (files.size() > 1 && !first.temporary_path_.empty() && !native::remove_file(first.path_) &&
        errno != ENOENT)
        fail_to("replace", first.path_);
    for (OutputFile& file : std::views::reverse(files)) file.commit();
}

std::array<int64_t, 3> revision_of(const std::filesystem::path& file) {
    const std::optional<native::FileStatus> status = native::status_of(InputFile(file).descriptor());
    if (!status) fail_to("read", file);
    return {static_cast<int64_t>(status->size), status->written_at, status->status_changed_at};
}

std::string read_file(const std::filesystem::path& path) {
    const Descriptor stream = native::open_stream(path);
    if (!stream.is_open()) fail_to("open", path);
    return read_to_end([&](std::span<char> bytes) { return native::read_some(stream, bytes); }, path);
}

std::string read_standard_input() {
    return read_to_end(native::read_input, "standard input");
}

}  // namespace taruca
