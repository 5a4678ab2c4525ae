#pragma once

#include <array>
#include <cstdint>
#include <filesystem>

namespace taruca {

// The same for all the names of a file, and for the links to it. The C++ library cannot see links on Windows.
// The size is part of it, since some network drives give every file the same number.
using FileIdentity = std::array<uint64_t, 4>;

FileIdentity identity_of(const std::filesystem::path& file);

// Its size, the time of its last write, and that of any change, which no program can set back.
std::array<int64_t, 3> revision_of(const std::filesystem::path& file);

}  // namespace taruca
