#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "hub/listing.h"

struct evp_md_ctx_st;

namespace taruca::hub {

// A download on disk, which outlives an interruption, and its checksum so far.
class PartialFile {
public:
    // Keeps what `path` already holds, unless that is more than the whole.
    PartialFile(std::filesystem::path path, const ListedFile& whole);

    uint64_t size() const { return size_; }
    void append(std::string_view bytes);

    // Flushes to the disk, and returns the checksum in hexadecimal.
    std::string finish();

private:
    void hash(std::string_view bytes);

    std::filesystem::path path_;
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream_;
    std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> digest_;
    uint64_t size_ = 0;
};

}  // namespace taruca::hub
