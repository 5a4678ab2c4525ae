#include "runtime/load/copy_store.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/strings.h"
#include "os/cache_folder.h"
#include "os/file.h"
#include "os/file_identity.h"
#include "os/private_files.h"
#include "os/system.h"
#include "runtime/digest.h"

namespace taruca {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::days max_idle_time{30};

// By default the store has a folder to itself, but the user may name one that holds other things.
std::vector<fs::path> store_entries(std::string_view extension) {
    std::vector<fs::path> paths;
    std::error_code error;
    for (fs::directory_iterator entry(copy_store_folder(), error), end; !error && entry != end;
         entry.increment(error)) {
        const std::string stem = entry->path().stem().string();
        if (entry->path().extension() == extension && stem.size() == 32 &&
            stem.find_first_not_of("0123456789abcdef") == std::string::npos)
            paths.push_back(entry->path());
    }
    return paths;
}

std::string contents_if_readable(const fs::path& path) {
    try {
        return InputFile(path).part(0, 16 << 20);
    } catch (const Error&) {
        return "";
    }
}

// Its fields are parted by NULs, which no path holds.
CopyNote read_copy_note(const fs::path& folder) {
    const std::string text = contents_if_readable(folder / "note");
    const std::vector<std::string_view> fields = split(text, std::string_view("\0", 1));
    if (fields.size() < 4) return {};
    return {std::string(fields[0]),
            std::string(fields[1]),
            std::string(fields[2]),
            {fields.begin() + 3, fields.end()}};
}

bool is_long_past(fs::file_time_type time) {
    return time < fs::file_time_type::clock::now() - max_idle_time;
}

}  // namespace

fs::path copy_store_folder() {
    if (const fs::path own = environment_variable("TARUCA_QUANT_DIR"); !own.empty()) return own;
    const fs::path caches = cache_folder();
    return caches.empty() ? caches : caches / "quantized";
}

std::string stamp_of(std::span<const fs::path> files) try {
    Hasher hasher;
    for (const fs::path& file : files) hasher.add_all(file.string()).add(revision_of(file));
    return short_hexadecimal(hasher.finish());
} catch (const Error&) {
    return "";
}

void write_copy_note(const fs::path& folder, const CopyNote& note) {
    std::string text = note.name + '\0' + note.version + '\0' + note.stamp;
    for (const fs::path& source : note.sources) text += '\0' + source.string();
    write_privately(folder / "note", {std::as_bytes(std::span(text))});
}

std::vector<StoredCopy> list_copies() {
    std::vector<StoredCopy> copies;
    for (const fs::path& folder : store_entries(".copy")) {
        std::error_code error;
        StoredCopy copy{folder, read_copy_note(folder), 0, fs::last_write_time(folder / "note", error)};
        // A killed process may have left part of a model, in a folder within.
        for (fs::recursive_directory_iterator file(folder, error), end; !error && file != end;
             file.increment(error)) {
            copy.has_model |= file.depth() == 0 && file->path().extension() == ".gguf";
            std::error_code gone;
            if (const uint64_t bytes = file->file_size(gone); !gone) copy.bytes += bytes;
        }
        copies.push_back(std::move(copy));
    }
    std::ranges::sort(copies, std::greater(), &StoredCopy::used);
    return copies;
}

uint64_t remove_copy(const StoredCopy& copy) {
    try {
        if (!Descriptor::appending(copy.folder / "lock").lock(false)) return 0;
    } catch (const Error&) {
        if (!present(copy.folder)) return 0;  // another process was first. A full disk is no reason to stop
    }
    std::error_code error;
    fs::remove_all(copy.folder, error);
    return error ? 0 : copy.bytes;
}

uint64_t remove_stale_copies() {
    uint64_t freed = 0;
    for (const StoredCopy& copy : list_copies()) {
        if (stamp_of(copy.note.sources) != copy.note.stamp || is_long_past(copy.used))
            freed += remove_copy(copy);
    }
    std::error_code ignored;
    for (const fs::path& choice : store_entries(".mix")) {
        if (is_long_past(fs::last_write_time(choice, ignored))) fs::remove(choice, ignored);
    }
    return freed;
}

void trim_copies(uint64_t max_bytes, const fs::path& spared) {
    for (uint64_t total = 0; const StoredCopy& copy : list_copies()) {
        if (copy.folder == spared) continue;
        total += copy.bytes;
        if (total > max_bytes) remove_copy(copy);
    }
}

std::string recall_mix(const std::string& stamp) {
    return contents_if_readable(copy_store_folder() / (stamp + ".mix"));
}

void remember_mix(const std::string& stamp, std::string_view mix) try {
    const fs::path path = copy_store_folder() / (stamp + ".mix");
    if (std::error_code ignored; mix.empty()) {
        fs::remove(path, ignored);
        return;
    }
    make_private_folder(path.parent_path());
    write_privately(path, {std::as_bytes(std::span(mix))});
} catch (const Error&) {
    return;  // writing the copy will say what is wrong with the folder
}

}  // namespace taruca
