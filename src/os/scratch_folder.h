#pragma once

#include <fmt/format.h>

#include <filesystem>
#include <random>

namespace taruca {

// A name for a temporary folder. Whatever is made there goes with this object.
class ScratchFolder {
public:
    explicit ScratchFolder(const std::filesystem::path& parent)
        : path_(parent / fmt::format("taruca-{:x}{:x}", std::random_device()(), std::random_device()())) {}
    ScratchFolder(const ScratchFolder&) = delete;
    ScratchFolder& operator=(const ScratchFolder&) = delete;
    ~ScratchFolder() { std::filesystem::remove_all(path_, ignored_); }

    const std::filesystem::path& path() const { return path_; }

private:
    std::error_code ignored_;
    std::filesystem::path path_;
};

}  // namespace taruca
