#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace taruca::hub {

struct ListedFile {
    uint64_t size;
    std::string git_hash;  // SHA-1 of the Git blob, which for a large file is only a pointer
    std::string sha256;    // of a large file's contents; empty for others
    std::string xet_hash;  // unused here, but other clients read it from the cache

    // The checksum of the contents, and their name in the cache.
    const std::string& checksum() const { return sha256.empty() ? git_hash : sha256; }
};

// Every file of one commit, by path. Paths and checksums are safe to use as names in the cache.
using Listing = std::map<std::string, ListedFile>;

std::set<std::string> paths_in(const Listing& listing);

bool is_hexadecimal(std::string_view text, size_t digits);

// The hub's answers about a repository. `source` names it in errors.
std::string parse_commit(std::string_view json, std::string_view source);
Listing parse_tree_page(std::string_view json, std::string_view source);

// The form that the cache keeps. Parsing gives nothing if the text is damaged or of another version.
std::string format_cached_listing(const Listing& listing);
std::optional<Listing> parse_cached_listing(std::string_view json);

}  // namespace taruca::hub
