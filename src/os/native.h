#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "os/descriptor.h"

// What each system's folder supplies to the portable files of this one. Nothing else includes this.
// A failure gives false, -1, nothing or a closed Descriptor, and errno says why.
namespace taruca::native {

// ---- Reading ----

Descriptor open_for_reads_at(const std::filesystem::path& path);  // never waits for a pipe's writer
Descriptor open_stream(const std::filesystem::path& path);

// These give 0 at the end. Any number of threads may call the first at once.
int64_t read_at(const Descriptor& file, uint64_t offset, std::span<std::byte> bytes);
int64_t read_some(const Descriptor& stream, std::span<char> bytes);
int64_t read_input(std::span<char> bytes);  // standard input

struct FileStatus {
    bool is_regular;
    uint64_t size;
    int64_t written_at;         // nanoseconds
    int64_t status_changed_at;  // constant where keep_writers_out() does its job
};

std::optional<FileStatus> status_of(const Descriptor& file);

// All but a write that moves the status time: the file's name, links, owner and mode.
std::string standing_of(const Descriptor& file);

// Where the system can, no one may write to the file while the result is open.
Descriptor keep_writers_out(const Descriptor& file);

// ---- Reading past the page cache ----

// The same file, whatever has become of its path. read_at() gives EINVAL if its file system refuses.
Descriptor reopen_uncached(const Descriptor& file);

// A mapping that is never touched, and serves only is_cached(). Null if the system will not tell.
std::byte* map_for_probing(const Descriptor& file, uint64_t size);
void unmap_probe(std::byte* mapping, uint64_t size);
bool is_cached(std::byte* mapping, uint64_t offset, size_t count);

// ---- Writing ----

Descriptor open_device(const std::filesystem::path& path);
Descriptor create_file(const std::filesystem::path& path);  // or empties it

// A file that vanishes however the program ends, unless it is kept under `name`. Not every file system has
// them. keep() also accepts what create_file() made.
Descriptor create_transient(const std::filesystem::path& name);
bool keep(const Descriptor& file, const std::filesystem::path& name);

int64_t write_some(const Descriptor& file, std::span<const std::byte> bytes);
void start_writing_to_disk(const Descriptor& file);  // without waiting

// In one step. Whoever has the old file open goes on reading it.
bool replace_file(const std::filesystem::path& from, const std::filesystem::path& to);
bool remove_file(const std::filesystem::path& path);

// ---- Threads and the terminal ----

uint64_t thread_number();  // unique on the machine, among running threads

// Called by each thread that a ThreadPool starts, numbered from 1.
void prepare_to_compute(int thread);

// std::atomic's wait() and notify_all(), which mingw-w64's library builds on one lock, and may miss.
void wait_for_change(const std::atomic<uint32_t>& value, uint32_t seen);
void announce_change(std::atomic<uint32_t>& value);

size_t terminal_columns();  // of standard error; 0 if unknown

}  // namespace taruca::native
