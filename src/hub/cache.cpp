#include "hub/cache.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <tuple>

#include "base/error.h"
#include "base/log.h"
#include "hub/checksum.h"
#include "hub/environment.h"
#include "hub/model_name.h"
#include "os/file.h"
#include "os/file_identity.h"
#include "os/system.h"

namespace taruca::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view folder_prefix = "models--";
constexpr const char* partial_extension = ".incomplete";

bool has_size(const fs::path& path, uint64_t size) {
    std::error_code error;
    return fs::file_size(path, error) == size && !error;
}

// These give nothing for a folder that does not exist.
std::vector<fs::path> children(const fs::path& folder) {
    std::error_code error;
    return {fs::directory_iterator(folder, error), {}};
}

std::vector<fs::path> files_under(const fs::path& folder) {
    std::error_code error;
    std::vector<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(folder, error)) {
        if (entry.is_regular_file(error)) files.push_back(entry.path());
    }
    return files;
}

// A link takes no room of its own.
uint64_t bytes_under(const fs::path& folder) {
    uint64_t bytes = 0;
    std::set<FileIdentity> counted;
    for (const fs::path& path : files_under(folder)) {
        if (!fs::is_symlink(path) && counted.insert(identity_of(path)).second) bytes += fs::file_size(path);
    }
    return bytes;
}

void create_parent(const fs::path& path) {
    std::error_code error;
    fs::create_directories(path.parent_path(), error);
    if (error) {
        fail("cannot create {}: {}; set HF_HOME to a folder that you may write to",
             path.parent_path().string(), error.message());
    }
}

void write_if_changed(const fs::path& path, std::string_view contents) {
    if (present(path) && read_file(path) == contents) return;
    create_parent(path);
    OutputFile file(path);
    file.write(contents);
    file.commit();
}

// Without locks, two writers at worst waste work.
Descriptor take_lock(const fs::path& path, std::string_view subject) {
    create_parent(path);
    Descriptor file = Descriptor::appending(path);
    if (!file.lock(false)) {
        log_info("waiting for another program that is downloading {}", subject);
        file.lock(true);
    }
    return file;
}

}  // namespace

bool Snapshot::holds(const std::string& path) const {
    if (!listing) return present(folder / path);
    return listing->contains(path) && has_size(folder / path, listing->at(path).size);
}

bool Snapshot::holds(const Variant& variant) const {
    // With no listing to say what should be here, safetensors must at least have a tokenizer beside them.
    if (!listing && variant.entry.empty() &&
        !(holds("tokenizer.json") || holds("tokenizer.model") || holds("vocab.json") ||
          holds("tiktoken.model") || holds("tekken.json"))) {
        return false;
    }
    return std::ranges::all_of(variant.files, [&](const std::string& path) { return holds(path); });
}

RepositoryCache::RepositoryCache(const std::string& repository) : root_(cache_folder()) {
    std::string name = repository;
    folder_ = root_ / (std::string(folder_prefix) + name.replace(name.find('/'), 1, "--"));
}

std::vector<std::string> RepositoryCache::repositories() {
    std::vector<std::string> names;
    for (const fs::path& folder : children(cache_folder())) {
        std::string name = folder.filename().string();
        const size_t separator = name.find("--", folder_prefix.size());
        if (!name.starts_with(folder_prefix) || separator == std::string::npos) continue;
        name.replace(separator, 2, "/").erase(0, folder_prefix.size());
        if (parse_model_name(name)) names.push_back(name);
    }
    std::ranges::sort(names);
    return names;
}

bool RepositoryCache::exists() const {
    return present(folder_);
}

fs::path RepositoryCache::snapshot_folder(const std::string& commit) const {
    return folder_ / "snapshots" / commit;
}

fs::path RepositoryCache::listing_path(const std::string& commit) const {
    return folder_ / "trees" / (commit + ".json");
}

bool RepositoryCache::has_listing(const std::string& commit) const {
    return std::ifstream(listing_path(commit)).is_open();
}

Snapshot RepositoryCache::snapshot(const std::string& commit) const {
    Snapshot snapshot{.commit = commit, .folder = snapshot_folder(commit)};
    if (has_listing(commit)) snapshot.listing = parse_cached_listing(read_file(listing_path(commit)));
    std::set<std::string> paths;
    if (snapshot.listing) {
        paths = paths_in(*snapshot.listing);
    } else {
        for (const fs::path& path : files_under(snapshot.folder)) {
            paths.insert(path.lexically_relative(snapshot.folder).generic_string());
        }
    }
    snapshot.variants = find_variants(paths, snapshot.folder);
    return snapshot;
}

std::vector<Snapshot> RepositoryCache::snapshots() const {
    std::string main_commit;
    std::set<std::string> named_commits;
    for (const fs::path& path : files_under(folder_ / "refs")) {
        const std::string commit = read_file(path).substr(0, 40);
        named_commits.insert(commit);
        if (path == folder_ / "refs" / "main") main_commit = commit;
    }
    std::vector<fs::path> folders = children(folder_ / "snapshots");
    std::ranges::sort(folders, std::greater(), [&](const fs::path& folder) {
        std::error_code error;
        return std::tuple(folder.filename() == main_commit, fs::last_write_time(folder, error));
    });
    std::vector<Snapshot> snapshots;
    for (const fs::path& folder : folders) {
        const std::string commit = folder.filename().string();
        if (is_hexadecimal(commit, 40) && (commit == main_commit || !named_commits.contains(commit))) {
            snapshots.push_back(snapshot(commit));
        }
    }
    return snapshots;
}

std::optional<uint64_t> RepositoryCache::unfinished_bytes() const {
    std::optional<uint64_t> bytes;
    for (const fs::path& path : children(folder_ / "blobs")) {
        std::error_code error;
        const uint64_t size = fs::file_size(path, error);
        if (!error && path.extension() == partial_extension) bytes = bytes.value_or(0) + size;
    }
    return bytes;
}

void RepositoryCache::save_listing(const std::string& commit, const Listing& listing) const {
    write_if_changed(listing_path(commit), format_cached_listing(listing));
    fs::create_directories(snapshot_folder(commit));
    // Tells backup programs to skip the cache: https://bford.info/cachedir/
    if (const fs::path tag = root_ / "CACHEDIR.TAG"; !present(tag)) {
        write_if_changed(tag, "Signature: 8a477f597d28d172789f06886806bc55\n");
    }
}

void RepositoryCache::set_main(const std::string& commit) const {
    write_if_changed(folder_ / "refs" / "main", commit);
}

void RepositoryCache::add(const Snapshot& snapshot, const std::string& path, bool verify,
                          const std::function<void(const fs::path&)>& download) const {
    const ListedFile& file = snapshot.listing->at(path);
    const auto has_contents = [&](const fs::path& place) {
        return has_size(place, file.size) && (!verify || Checksum(file, place).finish() == file.checksum());
    };
    const fs::path link = snapshot.folder / path;
    if (has_contents(link)) return;
    const bool was_here = snapshot.holds(path);
    const Descriptor lock =
        take_lock(root_ / ".locks" / folder_.filename() / (file.checksum() + ".lock"), path);
    if (!was_here && snapshot.holds(path)) return;  // another program fetched it while this one waited

    // The link stays until there is something better, since it may be the listing that is wrong.
    const fs::path blob = folder_ / "blobs" / file.checksum();
    if (!has_contents(blob)) {
        if (has_size(blob, file.size)) {
            log_warning("the cached {} is damaged; fetching it again", path);
            fs::remove(blob);
        }
        const fs::path partial = blob.string() + partial_extension;
        create_parent(partial);
        download(partial);
        fs::rename(partial, blob);
    }
    create_parent(link);
    fs::remove(link);
    std::error_code no_links;
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link, no_links);
    if (no_links) fs::rename(blob, link);
}

uint64_t RepositoryCache::remove(const Snapshot& snapshot, const Variant& variant) const {
    const uint64_t before = bytes_under(folder_);
    std::map<FileIdentity, fs::path> names;
    for (const fs::path& blob : files_under(folder_ / "blobs")) names[identity_of(blob)] = blob.filename();
    std::set<fs::path> blobs;
    for (const std::string& path : variant.files) {
        const fs::path link = snapshot.folder / path;
        if (present(link) && names.contains(identity_of(link))) blobs.insert(names.at(identity_of(link)));
        if (snapshot.listing && snapshot.listing->contains(path)) {
            blobs.insert(snapshot.listing->at(path).checksum() + partial_extension);
        }
        fs::remove(link);
    }
    for (const fs::path& link : files_under(folder_ / "snapshots")) {
        if (const auto name = names.find(identity_of(link)); name != names.end()) blobs.erase(name->second);
    }
    for (const fs::path& blob : blobs) fs::remove(folder_ / "blobs" / blob);

    const uint64_t freed = before - std::min(before, bytes_under(folder_));
    if (files_under(folder_ / "snapshots").empty() && files_under(folder_ / "blobs").empty()) remove_all();
    return freed;
}

uint64_t RepositoryCache::remove_all() const {
    const uint64_t bytes = bytes_under(folder_);
    fs::remove_all(folder_ / "snapshots");  // first, since on Windows a dangling link seems absent
    fs::remove_all(folder_);
    return bytes;
}

}  // namespace taruca::hub
