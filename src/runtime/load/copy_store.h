#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The user's folder of quantized copies. Each has a folder of its own there, which holds:
//     CHECKSUM.gguf   the model. It is never touched, since its readers would take that for a write
//     note            a CopyNote, written again at each use
//     lock            held by whoever writes the model
// Any number of processes may use it at once, and any of it may be deleted at any time.
namespace taruca {

// Empty if the user has none.
std::filesystem::path copy_store_folder();

// Changes whenever one of the files does. Empty if one is missing.
std::string stamp_of(std::span<const std::filesystem::path> files);

struct CopyNote {
    std::string name;     // MODEL@MIX
    std::string version;  // of the program that wrote it
    std::string stamp;    // of the sources, at that time
    std::vector<std::filesystem::path> sources;
};

void write_copy_note(const std::filesystem::path& folder, const CopyNote& note);

struct StoredCopy {
    std::filesystem::path folder;
    CopyNote note;  // empty if it is damaged
    uint64_t bytes = 0;
    std::filesystem::file_time_type used;
    bool has_model = false;  // not yet, or writing it failed
};

// The latest used comes first.
std::vector<StoredCopy> list_copies();

// Gives the bytes freed. One that is being written stays.
uint64_t remove_copy(const StoredCopy& copy);

// Those whose sources have changed or gone, and those that have long been unused.
uint64_t remove_stale_copies();

// Removes the least recently used, until those other than `spared` take at most so much.
void trim_copies(uint64_t max_bytes, const std::filesystem::path& spared);

// The mix that was last chosen for the sources with this stamp, or "". Neither throws.
std::string recall_mix(const std::string& stamp);
void remember_mix(const std::string& stamp, std::string_view mix);

}  // namespace taruca
